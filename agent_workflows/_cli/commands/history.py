"""The history command: a session's checkpoints as a tree."""

import datetime as dt
from collections.abc import Iterator

import click

from agent_workflows import CheckpointInfo, CheckpointManager, CheckpointSummary, CheckpointView
from agent_workflows._cli import options, terminal
from agent_workflows._cli.environment_choice import EnvironmentChoice, short_id

_DEFAULT_ROWS = 50


@click.command()
@click.argument("session_id", metavar="SESSION")
@click.option(
    "--last",
    type=click.IntRange(min=1),
    metavar="N",
    help=f"Only the newest N.  [default: {_DEFAULT_ROWS}, or all with --json]",
)
@options.environment()
@options.as_json
@options.in_loop
async def history(choice: EnvironmentChoice, session_id: str, last: int | None, as_json: bool) -> None:
    """Show a session's checkpoints as a tree."""
    async with choice.open() as environment:
        session = await choice.session(environment, session_id)
        tree = await environment.checkpoint_manager.retrieve_tree(session_id)
        if as_json:
            shown = tree[-last:] if last else tree
            documents = []
            for each in shown:
                view = await _view_of(environment.checkpoint_manager, each)
                more = {
                    "is_head": each.info == session.head,
                    "version": view and view.version,
                    "note": view and view.note,
                }
                documents.append(each.to_json() | more)
            terminal.print_json(documents)
            return
        newest = {each.info for each in tree[-(last or _DEFAULT_ROWS) :]}
        shown = [each for each in tree if each.info in newest or each.info == session.head]
        if earlier := len(tree) - len(shown):
            terminal.say(f"Not shown: {terminal.count(earlier, 'earlier checkpoint')}. Add --last {len(tree)}.", "dim")
        ids = {short_id(each.info) for each in tree}
        rows: list[list[terminal.Part]] = []
        notes: list[str | None] = []
        for margin, each in _branches(shown):
            view = await _view_of(environment.checkpoint_manager, each)
            notes.append(view.note if view else None)
            name = short_id(each.info) if len(ids) == len(tree) else each.info.checkpoint_id
            rows.append(
                [
                    (f"{margin}{name} (head)", "bold cyan") if each.info == session.head else margin + name,
                    "?" if each.step is None else str(each.step),
                    terminal.moment(each.time) if each.time else "?",
                    _what_follows(view),
                ]
            )
    if rows:
        terminal.table(["CHECKPOINT", "STEP", "TIME", "NEXT"], rows, notes)
    else:
        terminal.say("No checkpoints yet.")


def _branches(tree: list[CheckpointSummary]) -> Iterator[tuple[str, CheckpointSummary]]:
    """Depth first, with the lines to draw before each. Only a fork indents, and no history is too long to walk."""
    fork, last, bar = ("|-", "`-", "| ") if terminal.stdout.options.ascii_only else ("├─", "└─", "│ ")
    known = {each.info for each in tree}
    children: dict[CheckpointInfo | None, list[CheckpointSummary]] = {}
    for each in tree:
        children.setdefault(each.parent if each.parent in known else None, []).append(each)
    waiting: list[tuple[str, str, CheckpointSummary | None]] = [("", "", None)]
    while waiting:
        own, margin, node = waiting.pop()
        if node is not None:
            yield own, node
        below = children.get(node.info if node else None, [])
        if len(below) == 1:
            waiting.append((margin, margin, below[0]))
        elif below:
            waiting.append((margin + last, f"{margin}  ", below[-1]))
            waiting += [(margin + fork, margin + bar, each) for each in reversed(below[:-1])]


async def _view_of(manager: CheckpointManager, summary: CheckpointSummary) -> CheckpointView | None:
    return None if summary.damage else await manager.view(summary.info)


def _what_follows(view: CheckpointView | None) -> terminal.Part:
    if view is None:
        return "damaged", "red"
    runs = ", ".join(dict.fromkeys(each["target"] for each in view.messages))
    asks = ", ".join(dict.fromkeys(each["port_id"] for each in view.requests))
    if asks:
        return terminal.shortened(f"waits on {asks}" + (f"; runs {runs}" if runs else ""), 32), "yellow"
    if view.timers and not runs:
        return f"sleeps until {terminal.moment(dt.datetime.fromisoformat(view.timers[0]['due_at']))}", "blue"
    return terminal.shortened(f"runs {runs}", 32) if runs else ("nothing", "dim")
