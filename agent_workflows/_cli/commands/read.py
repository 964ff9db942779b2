"""The commands that read one session: show and diff. They need no workflow, and run no handler."""

from collections.abc import Sequence

import click

from agent_workflows import CheckpointError, CheckpointView, ExternalRequest, WorkflowError
from agent_workflows._cli import options, reports, terminal
from agent_workflows._cli.environment_choice import EnvironmentChoice, find_checkpoint
from agent_workflows._cli.exits import UserError
from agent_workflows._cli.loading import load
from agent_workflows._front_ends.failures import last_traceback, without_passwords
from agent_workflows._front_ends.maps import progress_of_maps
from agent_workflows._front_ends.questions import read_open_questions
from agent_workflows._front_ends.views import item_of, node_of
from agent_workflows.durable import SessionInfo, SessionStatus

_MAX_LISTED = 50


@click.command()
@click.argument("session_id", metavar="SESSION")
@click.argument("checkpoint", required=False)
@options.workflow
@options.environment()
@options.as_json
@options.in_loop
async def show(
    choice: EnvironmentChoice, session_id: str, checkpoint: str | None, reference: str | None, as_json: bool
) -> None:
    """Show where a session stands and why, or one checkpoint.

    With the workflow, it adds the schema of each answer and the traceback of a failure.
    """
    async with choice.open() as environment:
        session = await choice.session(environment, session_id)
        manager = environment.checkpoint_manager
        if checkpoint is not None:
            chosen = await manager.view(await find_checkpoint(environment, session, checkpoint))
            return terminal.print_json(chosen.to_json()) if as_json else _print_checkpoint(chosen, with_requests=True)
        pending, trace = await _from_workflow(choice, session, reference) if reference else (None, "")
        view, requests, damage = None, [], None
        try:
            view = await manager.view(session.head) if session.head else None
            requests = await reports.requests_json(environment, session, pending)
        except CheckpointError as error:
            damage = without_passwords(str(error))
    if as_json:
        more = {"requests": requests, "traceback": trace or None, "checkpoint": view and view.to_json()}
        return terminal.print_json(reports.session_json(session) | more | {"damage": damage})
    _print_heading(session)
    for title, text in {
        "Error": trace.rstrip() or session.error,
        "Explanation": "\n".join(session.explanation),
        "Damage": damage,
    }.items():
        if text:
            terminal.line()
            terminal.line((title, "bold" if title == "Explanation" else "bold red"))
            terminal.paragraph(without_passwords(text), indent=2)
    for request in requests:
        terminal.line()
        reports.print_request(request, terminal.stdout)
    if view:
        terminal.line()
        _print_checkpoint(view, with_requests=False)
    terminal.line()
    if not reference and (requests or session.error):
        terminal.say(f"Add --workflow to see {'the schema of the answer' if requests else 'the traceback'}.", "dim")
    return reports.print_next_step(choice, session, requests, options.workflow_words(reference))


async def _from_workflow(
    choice: EnvironmentChoice, session: SessionInfo, reference: str
) -> tuple[Sequence[ExternalRequest] | None, str]:
    """The pending requests and the traceback. Code that is broken must not hide the session that it broke."""
    try:
        loaded = load(reference)
        if loaded.name != session.workflow_name:
            raise UserError(f"{reference} builds {loaded.name!r}, not {session.workflow_name!r}.")
        with terminal.prints_aside():
            async with choice.open(loaded) as environment:
                if session.status is SessionStatus.FAILED:
                    last = await environment.read_events(session.session_id, max(0, session.last_sequence_number - 1))
                    return [], last_traceback(last) or ""
                return (await read_open_questions(environment, loaded.workflow, session)).requests, ""
    except WorkflowError as error:
        terminal.say(f"Shown without the workflow: {error}", "yellow")
        return None, ""


def _print_heading(session: SessionInfo) -> None:
    facts: dict[str, terminal.Part | None] = {
        "Session": session.session_id,
        "Owner": session.owner,
        "Workflow": session.workflow_name,
        "Version": str(session.workflow_version),
        "Status": reports.status_of(session),
        "Due": terminal.due(session.wakes_at) if session.wakes_at else None,
        "Created": terminal.moment(session.created_at),
        "Updated": f"{terminal.moment(session.updated_at)} ({terminal.age(session.updated_at)})",
    }
    for label, fact in facts.items():
        if fact is not None:
            terminal.line((f"{label:<10}", "bold"), fact)


def _print_checkpoint(view: CheckpointView, *, with_requests: bool) -> None:
    terminal.line(("Checkpoint ", "bold"), f"{view.info.checkpoint_id}, step {view.step}, {terminal.moment(view.time)}")
    if view.note:
        terminal.paragraph(f"Note: {view.note}", indent=2, style="magenta")
    for message in view.messages[:_MAX_LISTED]:
        route = f"{message['source'] or 'input'} -> {message['target']}{item_of(message)}"
        terminal.value(f"Next, {route}", message["message"])
    for timer in view.timers[:_MAX_LISTED]:
        about = f"Timer {timer['key']} of {timer['executor']}{item_of(timer)}, due {terminal.due(timer['due_at'])}"
        terminal.value(about, timer["message"])
    if more := len(view.messages[_MAX_LISTED:]) + len(view.timers[_MAX_LISTED:]):
        terminal.line((f"  Not shown: {more:,} more messages and timers. Add --json.", "dim"))
    for each in progress_of_maps(view):
        tally = "{finished:,} of {total:,} finished, {failed:,} failed, {waiting:,} waiting".format(**each)
        terminal.line("  ", (f"Map {each['map']}{item_of(each)}: ", "bold"), tally)
        for failure in each["failures"]:
            terminal.paragraph(f"Item {failure['index']}: {failure['error']}", indent=4, style="red")
    for barrier in view.barriers:
        terminal.value(f"Barrier at {barrier['target']}", {key: barrier[key] for key in ("waiting_for", "arrived")})
    ports = {each["id"] for each in view.nodes if each["kind"] == "port"}
    sections = {
        "Attributes": view.attributes,
        "State": view.state,
        "Shared state": view.shared_state,
        "Saved fields": {name: fields for name, fields in view.fields.items() if node_of(name) not in ports},
        "Answers so far": view.answers,
    }
    for title, section in sections.items():
        if section:
            terminal.value(title, section)
    for request in view.requests if with_requests else ():
        reports.print_request(request | {"response_schema": None}, terminal.stdout)


@click.command()
@click.argument("session_id", metavar="SESSION")
@click.argument("before")
@click.argument("after", default="head")
@options.environment()
@options.as_json
@options.in_loop
async def diff(choice: EnvironmentChoice, session_id: str, before: str, after: str, as_json: bool) -> None:
    """Compare two checkpoints, on any branches.

    AFTER is the session's head unless it is given.
    """
    async with choice.open() as environment:
        session = await choice.session(environment, session_id)
        old, new = [await find_checkpoint(environment, session, name) for name in (before, after)]
        changes = await environment.checkpoint_manager.diff(old, new)
    if as_json:
        ends = {"session_id": session_id, "before": old.checkpoint_id, "after": new.checkpoint_id}
        terminal.print_json(ends | {"changes": [each.to_json() for each in changes]})
        return
    reports.print_changes(changes)
