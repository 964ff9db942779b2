"""A session's standing, as JSON and for people."""

from collections.abc import Sequence
from typing import Any

from rich.console import Console

from agent_workflows import CheckpointChange, ExternalRequest
from agent_workflows._cli import declarative, terminal
from agent_workflows._cli.environment_choice import EnvironmentChoice, short_id
from agent_workflows._cli.values import answer_schema, sketch
from agent_workflows._front_ends.failures import without_passwords
from agent_workflows._front_ends.questions import describe_requests
from agent_workflows._front_ends.views import class_name_in, fields_in, item_of
from agent_workflows.durable import DurableExecutionEnvironment, SessionInfo, SessionStatus

Json = dict[str, Any]


def session_json(session: SessionInfo) -> Json:
    return {
        "session_id": session.session_id,
        "owner": session.owner,
        "workflow": session.workflow_name,
        "version": session.workflow_version,
        "status": session.status.value,
        "wakes_at": session.wakes_at and session.wakes_at.isoformat(),
        "attributes": dict(session.attributes),
        "head": session.head and session.head.checkpoint_id,
        "created_at": session.created_at.isoformat(),
        "updated_at": session.updated_at.isoformat(),
        "error": session.error and without_passwords(session.error),
        "explanation": [without_passwords(each) for each in session.explanation],
    }


def name_of(result: Json) -> str:
    return f"{result['session_id']}" + ("" if result["owner"] is None else f" of {result['owner']}")


def status_of(session: SessionInfo) -> terminal.Part:
    return session.status.value, terminal.STATUS_STYLES.get(session.status.value, "")


def print_changes(changes: Sequence[CheckpointChange]) -> None:
    for change in changes:
        terminal.line((change.path, "bold"))
        if change.kind != "added":
            terminal.paragraph(f"- {terminal.compact(change.before)}", indent=2, style="red")
        if change.kind != "removed":
            terminal.paragraph(f"+ {terminal.compact(change.after)}", indent=2, style="green")
    if not changes:
        terminal.say("No differences.")


async def requests_json(
    environment: DurableExecutionEnvironment, session: SessionInfo, pending: Sequence[ExternalRequest] | None
) -> list[Json]:
    """`pending` is None without the workflow. Then a running session's checkpoint may list what has been answered."""
    waits = session.status in (SessionStatus.PAUSED, SessionStatus.HALTED) if pending is None else bool(pending)
    if session.head is None or not waits:
        return []
    head = await environment.checkpoint_manager.view(session.head)
    described = head.requests if pending is None else describe_requests(pending, head, answer_schema)
    prompts = {each.request_id: declarative.prompt_of(each) for each in pending or ()}
    for each in described:
        each["response_schema"] = each.pop("schema", None)
        if prompt := prompts.get(each["request_id"]):
            each["prompt"] = prompt
    return described


def print_request(request: Json, to: Console) -> None:
    terminal.line(
        ("Request ", "bold yellow"), request["request_id"], " from ", request["port_id"] + item_of(request), to=to
    )
    data = request["data"]
    if "prompt" in request:
        terminal.paragraph(request["prompt"], indent=2, to=to)
    elif kind := class_name_in(data):
        terminal.value(kind, fields_in(data), to=to)
    else:
        terminal.value("Asks", data, to=to)
    schema = request["response_schema"]
    expected = request["response_type"] if schema is None else sketch(schema)
    terminal.paragraph(f"Answer with: {expected}", indent=2, to=to)
    if request.get("expires_at"):
        terminal.paragraph(f"Deadline: {terminal.due(request['expires_at'])}", indent=2, to=to)


def print_next_step(
    choice: EnvironmentChoice, session: SessionInfo, requests: Sequence[Json], workflow: Sequence[str]
) -> None:
    """`workflow` is the words that name the workflow in a command."""
    if requests:
        paused = session.status is SessionStatus.PAUSED
        which = ["--request", requests[0]["request_id"]] if len(requests) > 1 or not paused else []
        # Run twice, a command that names neither the request nor the pause would answer the next question too.
        if paused and session.head:
            which += ["--at", short_id(session.head)]
        purpose, words = "To answer", ["respond", *which, "--answer", "JSON"]
    elif session.status is SessionStatus.FAILED:
        purpose, words = "Once the cause is mended", ["retry"]
    elif session.status is SessionStatus.RUNNING:
        version = f"version {session.workflow_version} of {session.workflow_name!r}"
        terminal.say(f"Unless a worker is on it, it waits for one that has {version}, or a migration from it.", "dim")
        purpose, words = "To watch it, and work on it if no worker does", ["attach"]
    elif session.status is SessionStatus.HALTED:
        purpose, words = "To go on", ["attach"]
    elif session.status is SessionStatus.SLEEPING:
        purpose, words = "A worker wakes it. If none runs, then once it is due", ["attach"]
    else:
        return
    if not choice.is_in_memory:
        terminal.say(f"{purpose}:", "dim")
        terminal.line("  ", choice.command(words[0], session.session_id, *words[1:], *workflow), to=terminal.stderr)
