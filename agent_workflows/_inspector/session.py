"""What the page can read of a session, and do to it.

Reading never watches a run, because a watch makes a halted session go on.
"""

import contextlib
from collections import Counter
from typing import Any, Self

from agent_workflows import (
    CheckpointError,
    CheckpointInfo,
    CheckpointMismatchError,
    CheckpointNotFoundError,
    CheckpointView,
    ConfigurationError,
    Workflow,
    WorkflowEvent,
)
from agent_workflows._front_ends import actions
from agent_workflows._front_ends.failures import last_traceback, without_passwords
from agent_workflows._front_ends.questions import describe_requests, read_open_questions
from agent_workflows._inspector import activity, graphs
from agent_workflows._inspector.answering import PageAnswer, take_answer
from agent_workflows._inspector.conversations import conversations_in, with_conversations
from agent_workflows._inspector.event_log import read_outputs
from agent_workflows.durable import DurableExecutionEnvironment, SessionInfo, SessionStatus

MAX_LISTED = 200
MAX_CAPTIONS = 50

_MAY_ASK = (SessionStatus.PAUSED, SessionStatus.RUNNING, SessionStatus.HALTED)


async def list_sessions(
    environment: DurableExecutionEnvironment, all_owners: bool, status: str, search: str
) -> dict[str, Any]:
    """The sessions that changed last. `counts` heeds the search, and not the status."""
    found = [
        each
        for each in await environment.list_sessions(all_owners=all_owners)
        if any(search.casefold() in text.casefold() for text in (each.session_id, each.workflow_name, each.owner or ""))
    ]
    counts = Counter(each.status for each in found)
    wanted = sorted((each for each in found if status in ("", each.status.value)), key=lambda each: each.updated_at)
    return {
        "counts": {each.value: counts[each] for each in SessionStatus},
        "sessions": [_heading(each) for each in reversed(wanted[-MAX_LISTED:])],
        "more": max(0, len(wanted) - MAX_LISTED),
    }


def _heading(info: SessionInfo) -> dict[str, Any]:
    return {
        "session": info.session_id,
        "owner": info.owner,
        "workflow": info.workflow_name,
        "status": info.status.value,
        "is_stranded": activity.is_stranded(info),
        "updated": info.updated_at.isoformat(),
    }


class Session:
    """A session as one call found it. `environment` is scoped to its owner."""

    def __init__(self, environment: DurableExecutionEnvironment, info: SessionInfo) -> None:
        self._environment = environment
        self._manager = environment.checkpoint_manager
        self._info = info
        self._id = info.session_id

    @classmethod
    async def read(cls, environment: DurableExecutionEnvironment, session_id: str) -> Self:
        if (info := await environment.get_session(session_id)) is None:
            raise CheckpointNotFoundError(f"There is no session {session_id!r}.")
        return cls(environment, info)

    async def describe(self, known: str | None) -> dict[str, Any] | None:
        """None if the session is still at the version that the page knows."""
        info = self._info
        # Answers, retries and some restores store no event, so no one of these is enough.
        version = f"{info.status.value} {info.head} {info.first_sequence_number} {info.last_sequence_number}"
        version += f" {info.updated_at.isoformat()}"
        if version == known:
            return None
        problems, view, at, limited = [], None, None, None
        events: list[WorkflowEvent] = []
        try:
            view = await self._manager.view(info.head) if info.head else None
        except CheckpointError as error:
            problems.append(str(error))
        asked = view.requests if view and info.status in _MAY_ASK else []
        try:
            with contextlib.suppress(ConfigurationError):
                events = await activity.read_last_events(self._environment, info)
            workflow = self._workflow()
            if info.status in _MAY_ASK:
                questions = await read_open_questions(self._environment, workflow, info)
                at, asked = questions.pause, describe_requests(questions.requests, view)
        except (ConfigurationError, CheckpointMismatchError) as error:
            limited = str(error)
        except CheckpointError as error:
            problems.append(str(error))
        return _heading(info) | {
            "version": version,
            "head": info.head and info.head.checkpoint_id,
            "sequence_numbers": [info.first_sequence_number, info.last_sequence_number],
            "error": info.error and without_passwords(info.error),
            "traceback": last_traceback(events) if info.status is SessionStatus.FAILED else None,
            "output": activity.last_output(events, info.head) if info.status is SessionStatus.IDLE else None,
            "notes": [without_passwords(each) for each in (*problems, *info.explanation)],
            "limited": limited and without_passwords(limited),
            "requests": with_conversations(asked, view),
            "stranded": view.barriers if view and info.status is SessionStatus.IDLE else [],
            "at": at and at.checkpoint_id,
            "lit": activity.states_now(info.status, events, view, asked),
            "events": activity.describe(events),
        }

    async def graph(self) -> dict[str, Any]:
        """The graph that the session ran on. Only the code knows the edges' labels, or a graph before any save."""
        workflow = self._workflow() if self._info.workflow_name in self._environment.workflow_names else None
        reflected = graphs.reflected(workflow) if workflow else {"nodes": [], "edges": []}
        if self._info.head is None:
            return reflected
        try:
            return graphs.stored(await self._manager.view(self._info.head), reflected)
        except CheckpointError:
            if workflow is None:
                raise
            return reflected

    async def history(self) -> list[dict[str, Any]]:
        return [
            {name: value for name, value in each.to_json().items() if name != "session_id"}
            for each in await self._manager.retrieve_tree(self._id)
        ]

    async def captions(self, ids: list[str]) -> list[str]:
        if len(ids) > MAX_CAPTIONS:
            raise ConfigurationError(f"Ask for {MAX_CAPTIONS} captions at most.")
        captions = []
        for id in ids:
            try:
                captions.append(activity.caption(await self._view(id)))
            except CheckpointError:
                captions.append("cannot be read")
        return captions

    async def checkpoint(self, id: str, against: str | None) -> dict[str, Any]:
        """The view, and the changes since `against`, which defaults to the parent."""
        view, changes, problem = await self._view(id), None, None
        before = CheckpointInfo(self._id, against) if against else view.parent
        try:
            if before is not None:
                changes = [each.to_json() for each in await self._manager.diff(before, view.info)]
        except CheckpointError as error:
            problem = without_passwords(str(error))
        return {
            "conversations": conversations_in(view),
            "view": view.to_json(),
            "lit": activity.states_at(view),
            "changes": changes,
            "no_changes": problem,
        }

    async def outputs(self) -> list[dict[str, Any]]:
        return await read_outputs(self._environment, self._info)

    async def respond(self, answer: PageAnswer) -> None:
        await take_answer(self._environment, self._workflow(), self._info, answer)

    async def restore(self, id: str) -> None:
        run = await self._environment.resume_streaming(self._workflow(), CheckpointInfo(self._id, id))
        await run.aclose()

    async def retry(self) -> None:
        await self._environment.retry(self._id)

    async def cancel(self) -> None:
        await actions.cancel(self._environment, self._info)

    def _workflow(self) -> Workflow:
        name = self._info.workflow_name
        if name not in self._environment.workflow_names:
            raise ConfigurationError(
                f"The code of workflow {name!r} is not loaded. "
                "Name its factory: `agent-workflows inspect file.py:factory`."
            )
        return self._environment.get_workflow(name)

    async def _view(self, id: str) -> CheckpointView:
        return await self._manager.view(CheckpointInfo(self._id, id))
