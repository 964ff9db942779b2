"""The commands that change what is stored, and run no handler: migrate, edit and move."""

import time

import attrs
import click

from agent_workflows import CheckpointStoreError, StaleCheckpointError, WorkflowError
from agent_workflows._cli import options, reports, terminal, values
from agent_workflows._cli.environment_choice import EnvironmentChoice, find_checkpoint
from agent_workflows._cli.exits import Exit, UserError
from agent_workflows._cli.loading import WORKFLOW_VARIABLE, load
from agent_workflows._front_ends.edits import ValueAddress, ValueEditor
from agent_workflows._front_ends.failures import without_passwords
from agent_workflows._json_values import JsonValueError
from agent_workflows.durable import MigrationResult

TARGET_VARIABLE = "AGENT_WORKFLOWS_TARGET"
_SECONDS_BETWEEN_REPORTS = 2


@attrs.define
class _Tally:
    """Names each refusal as it comes, and says now and then how far the work has got."""

    done: int = 0
    refused: int = 0
    _reported_at: float = attrs.field(factory=time.monotonic)

    def add(self, result: reports.Json) -> None:
        self.done += 1
        if result["error"]:
            self.refused += 1
            terminal.say(f"{reports.name_of(result)}: {result['error']}", "red")
        if time.monotonic() - self._reported_at >= _SECONDS_BETWEEN_REPORTS:
            self._reported_at = time.monotonic()
            terminal.say(f"{terminal.count(self.done, 'session')} so far, {self.refused:,} refused.", "dim")

    def summary(self, verb: str, where: str = "") -> str:
        return (
            f"{verb} {terminal.count(self.done - self.refused, 'session')}{where}. Refused: {self.refused or 'none'}."
        )


@click.command()
@click.argument("reference", metavar="WORKFLOW", envvar=WORKFLOW_VARIABLE, required=False)
@options.dry_run
@options.all_owners
@options.environment()
@options.as_json
@options.in_loop
async def migrate(
    reference: str | None, dry_run: bool, all_owners: bool, choice: EnvironmentChoice, as_json: bool
) -> Exit:
    """Take older sessions to the workflow's version now.

    It exits with 1 if any session is refused, so with --dry-run it can gate a deploy. A dry run also fails if it
    leaves out sessions that have an owner: give --all-owners, or an --owner.
    """
    loaded, tally, results = load(reference), _Tally(), []
    with terminal.prints_aside():
        async with choice.open(loaded) as environment:
            left_out = await choice.warn_of_other_owners(environment, all_owners, "Left out", workflow_name=loaded.name)
            async for each in environment.migrate_each(loaded.workflow, dry_run=dry_run, all_owners=all_owners):
                tally.add(result := _migrated(each))
                if as_json:  # Otherwise memory does not grow with the number of sessions.
                    results.append(result)
    version = loaded.workflow.version
    if as_json:
        terminal.print_json({"dry_run": dry_run, "version": version, "sessions": results})
    else:
        terminal.line(tally.summary("Would migrate" if dry_run else "Migrated", f" to version {version}"))
    return Exit.FAILED if tally.refused or (dry_run and left_out) else Exit.OK


def _migrated(result: MigrationResult) -> reports.Json:
    error = None if result.error is None else without_passwords(str(result.error))
    return {"session_id": result.session_id, "owner": result.owner, "from_version": result.from_version, "error": error}


@click.command()
@click.argument("session_id", metavar="SESSION")
@click.option("--state", nargs=2, metavar="EXECUTOR KEY", help="Set a key of an executor's own state.")
@click.option("--shared", nargs=2, metavar="SCOPE KEY", help="Set a key of a named scope.")
@click.option("--field", nargs=2, metavar="EXECUTOR NAME", help="Set one of an executor's saved fields.")
@click.option("--message", metavar="TARGET", help="Change the message that waits for this executor.")
@click.option("--index", type=click.IntRange(min=0), metavar="N", help="Which of its messages, from 0.")
@click.option("--value", "text", metavar="JSON", help="The new value. An object keeps the fields that it leaves out.")
@click.option("--value-file", "file", metavar="FILE", help="A JSON file with the value, or - for standard input.")
@click.option("--at", metavar="CHECKPOINT", help="Refuse unless this is still the session's head.")
@click.option("--note", metavar="TEXT", help="Why, for the history.")
@options.dry_run
@options.workflow
@options.environment()
@options.as_json
@options.in_loop
async def edit(
    choice: EnvironmentChoice,
    session_id: str,
    state: tuple[str, str] | None,
    shared: tuple[str, str] | None,
    field: tuple[str, str] | None,
    message: str | None,
    index: int | None,
    text: str | None,
    file: str | None,
    at: str | None,
    note: str | None,
    dry_run: bool,
    reference: str | None,
    as_json: bool,
) -> None:
    """Set a state value or a waiting message, in a new checkpoint."""
    named = [
        state and ValueAddress("state", *state),
        shared and ValueAddress("shared_state", *shared),
        field and ValueAddress("fields", *field),
        ValueAddress("messages", message, str(index or 0)) if message else None,
    ]
    addresses, value = [each for each in named if each], values.given(text, file, "--value")
    if len(addresses) != 1 or value is None:
        raise UserError("Give one of --state, --shared, --field and --message, with --value or --value-file.")
    data, loaded = values.json_in(value, "value"), load(reference)
    with terminal.prints_aside():
        async with choice.open(loaded) as environment:
            session = await choice.session_of(environment, session_id, loaded)
            checkpoint = await find_checkpoint(environment, session, at or "head")
            if checkpoint != session.head:
                raise StaleCheckpointError(f"Session {session_id!r} has moved on from {at}. Look at it again.")
            head = await environment.checkpoint_manager.view(checkpoint)
            if index is None and (waiting := sum(each["target"] == message for each in head.messages)) > 1:
                raise UserError(f"{waiting} messages wait for {message!r}. Choose with --index, in the order of show.")
            editor = ValueEditor(environment, loaded.workflow, head, addresses[0])
            try:
                changes = await editor.preview(data)
            except JsonValueError as error:
                raise UserError(f"The value does not fit: {str(error).removeprefix('$: ')}") from None
            made = await editor.apply(data, note) if changes and not dry_run else None
    if as_json:
        ends = {"session_id": session_id, "before": checkpoint.checkpoint_id, "after": made and made.checkpoint_id}
        return terminal.print_json(ends | {"changes": [each.to_json() for each in changes]})
    reports.print_changes(changes)
    if changes and head.requests:
        terminal.say("An open request keeps the data that it was asked with, and does not show this.", "yellow")
    return terminal.say(f"The head is now {made.checkpoint_id}." if made else "Nothing was changed.")


@click.command()
@click.argument("session_ids", metavar="[SESSION]...", nargs=-1)
@click.option("--to", metavar="URL", envvar=TARGET_VARIABLE, show_envvar=True, required=True, help="Where to.")
@click.option("--all-sessions", is_flag=True, help="Move every session of the owner.")
@options.all_owners
@options.environment()
@options.as_json
@options.in_loop
async def move(
    choice: EnvironmentChoice,
    session_ids: tuple[str, ...],
    to: str,
    all_sessions: bool,
    all_owners: bool,
    as_json: bool,
) -> Exit:
    """Move sessions to another environment, whole.

    If it is interrupted, run it again.
    """
    if bool(session_ids) == all_sessions:
        raise UserError("Either name the sessions to move, or give --all-sessions.")
    if session_ids and all_owners:
        raise UserError("Name sessions, with their --owner, or give --all-owners, but not both.")
    destination, tally, results = attrs.evolve(choice, url=to), _Tally(), []
    if destination.is_in_memory:
        raise UserError("Sessions that were moved into memory would be lost. Use sqlite:///runs.db.")
    async with choice.open() as environment, destination.open(create=True) as target:
        # A session that is half moved may not be found, so a named one is not looked up first.
        listed = await choice.sessions(environment, (), all_owners) if all_sessions else []
        names = [(each.session_id, each.owner) for each in listed] or [(id, choice.owner) for id in session_ids]
        for id, owner in names:
            source, there = (each.for_owner(owner) if owner and all_owners else each for each in (environment, target))
            results.append({"session_id": id, "owner": owner, "error": None})
            try:
                await source.move_session(id, there)
            except CheckpointStoreError:
                raise
            except WorkflowError as error:
                results[-1]["error"] = without_passwords(str(error))
            tally.add(results[-1])
    if as_json:
        terminal.print_json({"sessions": results})
    else:
        terminal.line(tally.summary("Moved"))
    return Exit.FAILED if tally.refused else Exit.OK
