"""The commands that look after stored sessions: cancel, prune, delete and verify."""

import datetime as dt

import click

from agent_workflows import CheckpointCorruptError, CheckpointError, CheckpointVersionError
from agent_workflows._cli import options, reports, terminal
from agent_workflows._cli.environment_choice import EnvironmentChoice, for_session
from agent_workflows._cli.exits import Exit, UserError
from agent_workflows._front_ends import actions
from agent_workflows.durable import DurableExecutionEnvironment, SessionInfo, SessionStatus

_ENDED = (SessionStatus.IDLE, SessionStatus.CANCELLED)


@click.command()
@click.argument("session_id", metavar="SESSION")
@options.environment()
@options.as_json
@options.in_loop
async def cancel(choice: EnvironmentChoice, session_id: str, as_json: bool) -> None:
    """End a session. Its checkpoints stay."""
    async with choice.open() as environment:
        await actions.cancel(environment, await choice.session(environment, session_id))
        session = await choice.session(environment, session_id)
    if as_json:
        terminal.print_json(reports.session_json(session))
    else:
        terminal.line(f"Session {session_id} is cancelled.")


@click.command()
@click.argument("session_ids", metavar="[SESSION]...", nargs=-1)
@click.option("--keep-last", type=click.IntRange(min=0), metavar="N", help="Keep each session's newest N.")
@click.option(
    "--older-than", metavar="AGE", callback=options.read_age, help="Keep all that is younger, such as 12h or 30d."
)
@click.option("--all-sessions", is_flag=True, help="Prune every session of the owner.")
@options.all_owners
@options.dry_run
@options.environment()
@options.as_json
@options.in_loop
async def prune(
    choice: EnvironmentChoice,
    session_ids: tuple[str, ...],
    keep_last: int | None,
    older_than: dt.timedelta | None,
    all_sessions: bool,
    all_owners: bool,
    dry_run: bool,
    as_json: bool,
) -> Exit:
    """Delete old checkpoints and their events.

    A session's head and the newest checkpoint of each branch always stay.
    """
    if keep_last is None and older_than is None:
        raise UserError("Say what to keep, with --keep-last, --older-than or both.")
    if bool(session_ids) == all_sessions:
        raise UserError("Either name the sessions to prune, or give --all-sessions.")
    results: list[reports.Json] = []
    async with choice.open() as environment:
        for session in await choice.sessions(environment, session_ids, all_owners):
            manager = for_session(environment, choice, session).checkpoint_manager
            result: reports.Json = {"session_id": session.session_id, "owner": session.owner, "error": None}
            try:
                gone = await manager.prune(
                    session.session_id, keep_last=keep_last, older_than=older_than, dry_run=dry_run
                )
            except (CheckpointCorruptError, CheckpointVersionError) as error:
                gone, result["error"] = [], str(error)
                terminal.say(f"{reports.name_of(result)} was not pruned: {error}", "red")
            results.append(result | {"checkpoint_ids": [each.checkpoint_id for each in gone]})
            if gone and not as_json:
                terminal.line(f"{reports.name_of(result)}: {terminal.count(len(gone), 'checkpoint')}")
    if as_json:
        terminal.print_json({"dry_run": dry_run, "sessions": results})
    else:
        total = terminal.count(sum(len(each["checkpoint_ids"]) for each in results), "checkpoint")
        terminal.line(
            f"{'Would delete' if dry_run else 'Deleted'} {total} of {terminal.count(len(results), 'session')}."
        )
    return Exit.FAILED if any(each["error"] for each in results) else Exit.OK


@click.command()
@click.argument("session_ids", metavar="[SESSION]...", nargs=-1)
@click.option("--older-than", metavar="AGE", callback=options.read_age, help="All that ended longer ago, such as 90d.")
@options.all_owners
@options.dry_run
@options.environment()
@options.as_json
@options.in_loop
async def delete(
    choice: EnvironmentChoice,
    session_ids: tuple[str, ...],
    older_than: dt.timedelta | None,
    all_owners: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Delete finished or cancelled sessions, with their history.

    A deleted session's id can start again, and then does its work again.
    """
    if bool(session_ids) == (older_than is not None):
        raise UserError("Either name the sessions to delete, or give --older-than.")
    async with choice.open() as environment:
        if older_than is not None:
            await choice.warn_of_other_owners(environment, all_owners, "Left out", _ENDED)
            gone = await environment.delete_sessions(older_than, all_owners=all_owners, dry_run=dry_run)
        else:
            gone = await choice.sessions(environment, session_ids, all_owners)
            for each in gone:
                if each.status not in _ENDED:
                    raise UserError(f"Session {each.session_id!r} is {each.status.value}. Cancel it first.")
            for each in () if dry_run else gone:
                await environment.checkpoint_manager.delete_session(each.session_id)
    results = [{"session_id": each.session_id, "owner": each.owner} for each in gone]
    if as_json:
        terminal.print_json({"dry_run": dry_run, "sessions": results})
        return
    for result in results:
        terminal.line(reports.name_of(result))
    terminal.line(f"{'Would delete' if dry_run else 'Deleted'} {terminal.count(len(results), 'session')}.")


@click.command()
@click.argument("session_ids", metavar="[SESSION]...", nargs=-1)
@options.all_owners
@options.environment()
@options.as_json
@options.in_loop
async def verify(choice: EnvironmentChoice, session_ids: tuple[str, ...], all_owners: bool, as_json: bool) -> Exit:
    """Read every checkpoint, and report damage.

    Without SESSION, it reads all of the owner's sessions.
    """
    async with choice.open() as environment:
        chosen = await choice.sessions(environment, session_ids, all_owners)
        results = [await _verified(for_session(environment, choice, each), each) for each in chosen]
    damaged = sum(len(each["damaged"]) for each in results)
    if as_json:
        terminal.print_json(results)
    else:
        for result in results:
            for each in result["damaged"]:
                terminal.line((f"{reports.name_of(result)}, checkpoint {each['checkpoint_id']}", "red"))
                terminal.paragraph(each["damage"], indent=2)
        total = terminal.count(sum(each["checkpoints"] for each in results), "checkpoint")
        terminal.line(f"Read {total} of {terminal.count(len(results), 'session')}: {damaged or 'none'} damaged.")
    return Exit.FAILED if damaged else Exit.OK


async def _verified(environment: DurableExecutionEnvironment, session: SessionInfo) -> reports.Json:
    manager = environment.checkpoint_manager
    index = await manager.retrieve_index(session.session_id)
    damage = {each.info.checkpoint_id: each.damage for each in await manager.verify(session.session_id)}
    # A checkpoint that is gone is in no index, and only the session remembers it.
    now = await environment.get_session(session.session_id)
    if now is not None and now.head is not None and now.head not in index:
        try:
            await manager.view(now.head)
        except CheckpointError as error:
            damage[now.head.checkpoint_id] = str(error)
    return {
        "session_id": session.session_id,
        "owner": session.owner,
        "checkpoints": len(index),
        "damaged": [{"checkpoint_id": id, "damage": why} for id, why in damage.items()],
    }
