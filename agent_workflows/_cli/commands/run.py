"""The commands that set a session going: run, attach, respond, restore and retry."""

import functools
import os
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import click

from agent_workflows import ExternalRequest, StreamingRun
from agent_workflows._cli import options, terminal, values
from agent_workflows._cli.environment_choice import find_checkpoint
from agent_workflows._cli.exits import UserError
from agent_workflows._cli.following import Follower
from agent_workflows._cli.loading import WORKFLOW_VARIABLE, load
from agent_workflows.durable import DurableExecutionEnvironment, SessionChangedError, SessionInfo


def _following(command: Callable[..., Coroutine[Any, Any, int]]) -> options.Command:
    """Adds the options that say how a session is followed, and passes them on as `follower`."""

    @click.option("--detach", is_flag=True, help="Store the command and exit, leaving the work to a worker.")
    @click.option("--no-worker", is_flag=True, help="Watch, but run no handler in this process.")
    @click.option("--no-prompt", is_flag=True, help="Exit at a request, even at a terminal.")
    @click.option("--quiet", "-q", is_flag=True, help="Show no progress.")
    @options.services
    @options.loop
    @options.environment()
    @options.as_json
    @functools.wraps(command)
    def with_follower(reference: str | None, **rest: Any) -> Any:
        names = ("choice", "services", "detach", "no_worker", "no_prompt", "quiet", "as_json")
        own = {name: rest.pop(name) for name in names}
        words = options.workflow_words(reference) + options.services_words(own["services"])
        # Loaded outside the loop, as a script is.
        return options.in_loop(command)(follower=Follower(loaded=load(reference), workflow_words=words, **own), **rest)

    return with_follower


async def _attach(
    follower: Follower,
    session_id: str,
    command: Callable[[DurableExecutionEnvironment, StreamingRun], Awaitable[object]] | None = None,
) -> int:
    """Attaches before it gives `command`, so that a workflow which does not fit is refused before anything changes."""

    async def begin(environment: DurableExecutionEnvironment) -> StreamingRun:
        await follower.choice.session_of(environment, session_id, follower.loaded)
        run = await environment.attach(follower.loaded.workflow, session_id)
        try:
            if command is not None:
                await command(environment, run)
        except BaseException:
            await run.aclose()
            raise
        return run

    return await follower.follow(session_id, begin)


@click.command()
@click.argument("reference", metavar="WORKFLOW", envvar=WORKFLOW_VARIABLE, required=False)
@click.option("--input", "-i", "text", metavar="JSON", help="The input. Plain text needs no quotes.")
@click.option("--input-file", "file", metavar="FILE", help="A JSON file with the input, or - for standard input.")
@click.option("--session", "session_id", metavar="ID", help="The new session's id.  [default: random]")
@_following
async def run(follower: Follower, text: str | None, file: str | None, session_id: str | None) -> int:
    """Start a session and follow it.

    WORKFLOW is module:factory, file.py:factory or flow.yaml. At a terminal, requests are asked as they arrive.
    """
    workflow, new_id = follower.loaded.workflow, os.urandom(8).hex() if session_id is None else session_id
    with terminal.prints_aside():
        messages = await values.first_messages(workflow, values.given(text, file, "--input"))

    async def begin(environment: DurableExecutionEnvironment) -> StreamingRun:
        taken = UserError(f"Session {new_id!r} exists already. Go on with it by attach, or choose another id.")
        # A command that is typed twice must not do its work twice. `if_last` covers two at the same moment.
        if await environment.get_session(new_id):
            raise taken
        try:
            after = await environment.submit(workflow, new_id, messages=messages, if_last=0)
        except SessionChangedError:
            raise taken from None
        if not follower.quiet:
            terminal.say(f"Session {new_id} of {follower.loaded.name}", "bold")
        return await environment.attach(workflow, new_id, after)

    return await follower.follow(new_id, begin, create=True)


@click.command()
@click.argument("session_id", metavar="SESSION")
@options.workflow
@_following
async def attach(follower: Follower, session_id: str) -> int:
    """Follow a session from where it stands.

    This goes on with a session that was interrupted, killed or halted.
    """
    return await _attach(follower, session_id)


@click.command()
@click.argument("session_id", metavar="SESSION")
@click.option("--answer", "-a", "text", metavar="JSON", help="The answer. Plain text needs no quotes.")
@click.option("--answer-file", "file", metavar="FILE", help="A JSON file with the answer, or - for standard input.")
@click.option("--request", "request_id", metavar="ID", help="Which request, if several are pending.")
@click.option("--at", metavar="CHECKPOINT", help="Refuse unless the session is still paused at this checkpoint.")
@options.workflow
@_following
async def respond(
    follower: Follower, session_id: str, text: str | None, file: str | None, request_id: str | None, at: str | None
) -> int:
    """Answer a pending request, and follow the session."""
    answer = values.given(text, file, "--answer")
    if answer is None and not follower.can_ask:
        raise UserError("Give the answer with --answer or --answer-file.")

    async def send(environment: DurableExecutionEnvironment, run: StreamingRun) -> None:
        session = await follower.choice.session(environment, session_id)
        request = _chosen(session, run.pending_requests, request_id)
        pause = None if at is None else await find_checkpoint(environment, session, at)
        if answer is not None:
            await run.send_response(values.response_to(request, answer), at=pause)
        elif response := await follower.ask(environment, session_id, request):
            await run.send_response(response, at=pause or run.pause_checkpoint)
        else:
            raise UserError("No answer was given, so the request still waits.")

    return await _attach(follower, session_id, send)


def _chosen(session: SessionInfo, pending: list[ExternalRequest], request_id: str | None) -> ExternalRequest:
    if not pending:
        raise UserError(
            f"Session {session.session_id!r} is {session.status.value}, and has no pending request. "
            "The show command says where it stands, and restore goes back to an earlier question."
        )
    found = [each for each in pending if request_id in (None, each.request_id)]
    if len(found) != 1:
        problem = "Several requests are pending." if found else f"No pending request has the id {request_id!r}."
        choices = "".join(f"\n  {each.request_id} from {each.port_info.port_id}" for each in pending)
        raise UserError(f"{problem} Choose with --request:{choices}")
    return found[0]


@click.command()
@click.argument("session_id", metavar="SESSION")
@click.argument("checkpoint")
@options.workflow
@_following
async def restore(follower: Follower, session_id: str, checkpoint: str) -> int:
    """Go back to a checkpoint, on a new branch.

    What followed the checkpoint runs again, side effects included. The old branch stays in the history.
    """

    async def begin(environment: DurableExecutionEnvironment) -> StreamingRun:
        session = await follower.choice.session_of(environment, session_id, follower.loaded)
        found = await find_checkpoint(environment, session, checkpoint)
        return await environment.resume_streaming(follower.loaded.workflow, found)

    return await follower.follow(session_id, begin)


@click.command()
@click.argument("session_id", metavar="SESSION")
@options.workflow
@_following
async def retry(follower: Follower, session_id: str) -> int:
    """Run a failed session's failed handlers again."""
    return await _attach(follower, session_id, lambda environment, run: environment.retry(session_id))
