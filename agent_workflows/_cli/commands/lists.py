"""The commands that list: sessions, and the requests that wait for an answer. They need no workflow."""

from collections.abc import Sequence

import click

from agent_workflows._cli import options, reports, terminal
from agent_workflows._cli.environment_choice import EnvironmentChoice
from agent_workflows._front_ends.failures import without_passwords
from agent_workflows._front_ends.questions import preview_of
from agent_workflows._front_ends.searching import read_attributes
from agent_workflows._json_values import to_readable_json
from agent_workflows.durable import OpenRequest, SessionInfo, SessionStatus

_DEFAULT_ROWS = 100


def _filtered(command: options.Command) -> options.Command:
    limit_help = f"At most N.  [default: {_DEFAULT_ROWS}, or all with --json]"
    for option in reversed(
        [
            click.option("--workflow-name", metavar="NAME", help="Only of this workflow."),
            click.option("--attribute", "pairs", metavar="NAME=VALUE", multiple=True, help="Only with all of these."),
            click.option("--limit", type=click.IntRange(1, 10**9), metavar="N", help=limit_help),
            click.option("--after", metavar="CURSOR", help="Go on after the last item of a page."),
            options.all_owners,
            options.environment(),
            options.as_json,
        ]
    ):
        command = option(command)
    return command


def _rows_wanted(limit: int | None, as_json: bool) -> int | None:
    return limit or (None if as_json else _DEFAULT_ROWS)


def _offer_next_page(read: Sequence[SessionInfo | OpenRequest], rows: int | None) -> None:
    if rows is not None and read[rows:]:
        terminal.say(f"There are more. Add --after {read[rows - 1].cursor}", "dim")


@click.command()
@click.option(
    "--status",
    "statuses",
    type=click.Choice([each.value for each in SessionStatus]),
    metavar="STATUS",
    multiple=True,
    help=f"Only these, of: {', '.join(each.value for each in SessionStatus)}. May be repeated.",
)
@click.option("--newest-first", is_flag=True, help="Begin with the last to be created.")
@click.option("--count", is_flag=True, help="Only say how many have each status.")
@_filtered
@options.in_loop
async def sessions(
    choice: EnvironmentChoice,
    statuses: tuple[str, ...],
    newest_first: bool,
    count: bool,
    workflow_name: str | None,
    pairs: tuple[str, ...],
    limit: int | None,
    after: str | None,
    all_owners: bool,
    as_json: bool,
) -> None:
    """List sessions, oldest first."""
    rows, wanted = _rows_wanted(limit, as_json), [SessionStatus(each) for each in dict.fromkeys(statuses)]
    read: list[SessionInfo] = []
    async with choice.open() as environment:
        attributes = await read_attributes(environment, pairs, all_owners)
        filters: reports.Json = {"workflow_name": workflow_name, "attributes": attributes}
        # It reads every session, which a later page need not do again.
        hidden = not after and await choice.warn_of_other_owners(
            environment, all_owners, "Not shown", wanted, **filters
        )
        if count:
            counts = await environment.count_sessions(all_owners=all_owners, **filters)
            return _print_counts({each.value: counts.get(each, 0) for each in wanted or SessionStatus}, as_json)
        page: reports.Json = {"limit": rows and rows + 1, "start_after": after, "newest_first": newest_first}
        for status in wanted or (None,):
            read += await environment.list_sessions(status, all_owners=all_owners, **filters, **page)
    if len(wanted) > 1:
        read.sort(key=lambda each: (each.created_at, each.cursor), reverse=newest_first)
    if as_json:
        terminal.print_json([reports.session_json(each) | {"cursor": each.cursor} for each in read[:rows]])
    elif read:
        _print_sessions(read[:rows], all_owners)
    elif not hidden:
        terminal.say("No sessions.")
    return _offer_next_page(read, rows)


def _print_counts(counts: dict[str, int], as_json: bool) -> None:
    if as_json:
        terminal.print_json(counts)
    else:
        terminal.table(["STATUS", "SESSIONS"], [[name, f"{n:,}"] for name, n in counts.items()], [None] * len(counts))


def _print_sessions(shown: list[SessionInfo], all_owners: bool) -> None:
    rows: list[list[terminal.Part]] = [
        [
            each.session_id,
            reports.status_of(each),
            terminal.age(each.updated_at),
            terminal.until(each.wakes_at) if each.wakes_at else "-",
            each.workflow_name,
            str(each.workflow_version),
            *[each.owner or "-"] * all_owners,
        ]
        for each in shown
    ]
    notes = [without_passwords(each.error or "") or _next_due(each) for each in shown]
    terminal.table(["SESSION", "STATUS", "UPDATED", "DUE", "WORKFLOW", "VERSION"] + ["OWNER"] * all_owners, rows, notes)


def _next_due(session: SessionInfo) -> str | None:
    """The explanation has a line for each of the first timers and deadlines."""
    time = session.wakes_at and session.wakes_at.isoformat()
    return next((each for each in session.explanation if time and time in each), None)


@click.command()
@click.option("--port", "port_id", metavar="ID", help="Only those of this port.")
@_filtered
@options.in_loop
async def requests(
    choice: EnvironmentChoice,
    port_id: str | None,
    workflow_name: str | None,
    pairs: tuple[str, ...],
    limit: int | None,
    after: str | None,
    all_owners: bool,
    as_json: bool,
) -> None:
    """List the requests that wait for an answer, oldest first."""
    rows = _rows_wanted(limit, as_json)
    async with choice.open() as environment:
        attributes = await read_attributes(environment, pairs, all_owners)
        filters: reports.Json = {"workflow_name": workflow_name, "attributes": attributes}
        if not after:
            await choice.warn_of_other_owners(environment, all_owners, "Not shown", [SessionStatus.PAUSED], **filters)
        read = await environment.list_requests(
            all_owners=all_owners, port_id=port_id, limit=rows and rows + 1, start_after=after, **filters
        )
    if as_json:
        terminal.print_json([_request_json(each) for each in read[:rows]])
    elif read:
        _print_requests(read[:rows], all_owners)
    else:
        terminal.say("No request waits for an answer.")
    _offer_next_page(read, rows)


def _request_json(item: OpenRequest) -> reports.Json:
    request = item.request
    return {
        "session_id": item.session_id,
        "owner": item.owner,
        "workflow": item.workflow_name,
        "attributes": dict(item.attributes),
        "request_id": request.request_id,
        "port_id": request.port_info.port_id,
        "data": to_readable_json(request.data),
        "asked_at": item.asked_at.isoformat(),
        "expires_at": request.expires_at and request.expires_at.isoformat(),
        "cursor": item.cursor,
    }


def _print_requests(shown: list[OpenRequest], all_owners: bool) -> None:
    rows: list[list[terminal.Part]] = [
        [
            each.session_id,
            each.request.port_info.port_id,
            terminal.age(each.asked_at),
            terminal.until(each.request.expires_at) if each.request.expires_at else "-",
            *[each.owner or "-"] * all_owners,
            each.request.request_id,
        ]
        for each in shown
    ]
    headings = ["SESSION", "PORT", "ASKED", "DEADLINE", *["OWNER"] * all_owners, "REQUEST"]
    terminal.table(headings, rows, [preview_of(each.request) for each in shown])
