"""What the page can read of a session, and do to it.

Reading never watches a run, because a watch makes a halted session go on.
"""

import contextlib
import json
from typing import Any, Self

import attrs

from agent_workflows import (
    CheckpointError,
    CheckpointInfo,
    CheckpointMismatchError,
    CheckpointNotFoundError,
    CheckpointView,
    ConfigurationError,
    StaleCheckpointError,
    Workflow,
    WorkflowEvent,
)
from agent_workflows._front_ends import actions
from agent_workflows._front_ends.edits import ValueAddress, ValueEditor
from agent_workflows._front_ends.failures import last_traceback, without_passwords
from agent_workflows._front_ends.maps import Endings, progress_of_maps
from agent_workflows._front_ends.questions import describe_requests, read_open_questions
from agent_workflows._inspector import activity, graphs
from agent_workflows._inspector.answering import PageAnswer, take_answer
from agent_workflows._inspector.conversations import conversations_in, with_conversations
from agent_workflows._inspector.event_log import read_results
from agent_workflows._inspector.item_endings import ItemEndings
from agent_workflows._inspector.listing import heading
from agent_workflows._json_values import parse_json
from agent_workflows.durable import DurableExecutionEnvironment, SessionInfo, SessionStatus

MAX_TIMERS = 100
MAX_CAPTIONS = 50

_MAY_ASK = (SessionStatus.PAUSED, SessionStatus.RUNNING, SessionStatus.HALTED)


@attrs.frozen
class PageEdit:
    """`value` is JSON text, which keeps every digit. `at` is the head that the page showed."""

    address: ValueAddress
    at: str
    value: str | None = None
    note: str | None = None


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

    async def describe(self, known: str | None, item_endings: ItemEndings) -> dict[str, Any] | None:
        """None if the session is still at the version that the page knows."""
        info = self._info
        # Answers, retries and some restores store no event, so no one of these is enough.
        version = f"{info.status.value} {info.head} {info.first_sequence_number} {info.last_sequence_number}"
        version += f" {info.updated_at.isoformat()}"
        if version == known:
            return None
        problems, view, at, limited, loaded_version = [], None, None, None, None
        events: list[WorkflowEvent] = []
        endings: Endings = {}
        try:
            view = await self._manager.view(info.head) if info.head else None
        except CheckpointError as error:
            problems.append(str(error))
        asked = view.requests if view and info.status in _MAY_ASK else []
        try:
            events = await activity.read_last_events(self._environment, info)
            if view and view.maps and info.status is SessionStatus.RUNNING:
                endings = await item_endings.read(self._environment, info, view.step + 1)
            workflow = self._workflow()
            loaded_version = workflow.version
            if info.status in _MAY_ASK:
                questions = await read_open_questions(self._environment, workflow, info)
                at, asked = questions.pause, describe_requests(questions.requests, view)
        except (ConfigurationError, CheckpointMismatchError) as error:
            limited = str(error)
        except CheckpointError as error:
            problems.append(str(error))
        ahead = None if info.status is SessionStatus.CANCELLED else view
        return heading(info) | {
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
            "timers": ahead.timers[:MAX_TIMERS] if ahead else [],
            "timer_count": len(ahead.timers) if ahead else 0,
            "maps": progress_of_maps(ahead, endings) if ahead else [],
            "loaded_version": loaded_version,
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

    async def results(self) -> dict[str, list[dict[str, Any]]]:
        return await read_results(self._environment, self._info)

    async def preview(self, edit: PageEdit) -> dict[str, Any]:
        """What would change, or without a new value the present one. It stores nothing."""
        editor = await self._editor(edit)
        if edit.value is None:
            return {"value": json.dumps(await editor.read(), indent=2, ensure_ascii=False)}
        return {"changes": [each.to_json() for each in await editor.preview(parse_json(edit.value))]}

    async def edit(self, edit: PageEdit) -> None:
        await (await self._editor(edit)).apply(parse_json(edit.value or ""), edit.note)

    async def _editor(self, edit: PageEdit) -> ValueEditor:
        if self._info.head != CheckpointInfo(self._id, edit.at):
            raise StaleCheckpointError(f"Session {self._id!r} has moved on, so nothing was changed. Look at it again.")
        return ValueEditor(self._environment, self._workflow(), await self._view(edit.at), edit.address)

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
        with contextlib.suppress(ConfigurationError):  # Its own version fits, and a newer one only with a migration.
            return self._environment.get_workflow(name, self._info.workflow_version)
        return self._environment.get_workflow(name)

    async def _view(self, id: str) -> CheckpointView:
        return await self._manager.view(CheckpointInfo(self._id, id))
