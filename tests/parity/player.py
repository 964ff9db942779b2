"""Performs a recording's actions through public names, and writes down what happens in the recording's own form."""

import contextlib

import anyio

from agent_workflows import (
    CheckpointInfo,
    ExternalResponse,
    RequestInfoEvent,
    RunStatus,
    StreamingRun,
    SubworkflowErrorEvent,
    SubworkflowWarningEvent,
    SuperStepCompletedEvent,
    SuperStepStartedEvent,
    WorkflowError,
    WorkflowOutputEvent,
)
from tests.parity.agent_vocabulary import AGENT_ACTIONS, take_agent_calls
from tests.parity.clock import let_others_run
from tests.parity.values import ScenarioError, encode, evaluate, name_of

# The recorder's limits, in milliseconds of scenario time.
TIMEOUT, SETTLE = 1500, 40
STARTS = {"stream", "open", "run", "resume_stream", "resume_run"}


class NothingToActOn(Exception):
    """The action needs a workflow, run, request or checkpoint that an earlier refusal kept from being made."""


def present(thing):
    if thing is None:
        raise NothingToActOn
    return thing


class Player:
    def __init__(self, stage, mode):
        self.stage, self.mode = stage, mode
        self.workflow = self._run = None
        self.segment = {}
        self._reports_checkpoints = False
        self._checkpoints, self._requests = [], []
        self._responding = False
        self._runs = contextlib.AsyncExitStack()

    @property
    def run(self):
        return present(self._run)

    async def play(self, actions):
        async with self._runs:
            return [await self._perform(action) for action in actions]

    async def _perform(self, action):
        name = action["do"]
        self.segment = segment = {"do": name}
        own = getattr(self, f"do_{name}", None)
        try:
            await (own(action) if own else AGENT_ACTIONS[name](self, action))
        except NothingToActOn:
            return {"do": name, "nothing_to_act_on": True}
        except (WorkflowError, ScenarioError) as error:
            segment["error"] = error
        if name in {"watch", "watch_and_cancel", "wait", "dispose", "continue", "new_events"} or (
            name in {"run", "resume_run"} and not segment.keys() & {"error", "timed_out"}
        ):
            await self._report()
        if calls := take_agent_calls(self.stage):
            segment["agent_calls"] = calls
        return segment

    async def _report(self):
        if self._run is None:
            return
        if isinstance(self.run, StreamingRun):
            await self.stage.clock.advance(SETTLE, self._is_resting)
        self.segment["status"] = (await self.run.get_status()).name.title().replace("_", "")
        numbers = [self._number(each) for each in self.run.checkpoints if self._reports_checkpoints]
        self.segment["checkpoints"] = len(numbers)
        if self._reports_checkpoints:
            self.segment["checkpoint_ids"] = numbers
        self.segment["last_checkpoint"] = self._number(self.run.last_checkpoint) if self._reports_checkpoints else None

    # Time

    async def within(self, ms, work, is_stuck=None):
        """`await work()` while scenario time passes. Gives None, and notes `timed_out`, if `ms` pass first."""

        async def never():
            return False

        async def keep_time():
            await self.stage.clock.advance(ms, is_stuck or never)
            self.segment["timed_out"] = True
            group.cancel_scope.cancel()

        result = failure = None
        async with anyio.create_task_group() as group:
            group.start_soon(keep_time)
            try:
                result = await work()
            except Exception as error:
                failure = error
            group.cancel_scope.cancel()
        if failure is not None:
            raise failure
        return result

    async def _is_resting(self):
        return self._run is None or await self.run.get_status() is not RunStatus.RUNNING

    async def _watch_is_stuck(self, block):
        """Only a watch that waits for input or an answer may time out. Any other that hangs fails the test."""
        waiting = {RunStatus.NOT_STARTED, RunStatus.PENDING_REQUESTS} if block else {RunStatus.NOT_STARTED}
        for pause in (self.mode.patience, 0):
            if await self.run.get_status() not in waiting or self._responding or await self._events_arrive_in(pause):
                return False
        return await self.run.get_status() in waiting

    async def _events_arrive_in(self, seconds):
        """A durable environment stores events, which takes real time that the scenario's clock does not see."""
        seen = len(self.segment.get("events", ()))
        await anyio.sleep(seconds)
        await let_others_run()
        return seen != len(self.segment.get("events", ()))

    # Names for checkpoints, requests and events

    def _number(self, checkpoint):
        if checkpoint is None:
            return None
        if checkpoint not in self._checkpoints:
            self._checkpoints.append(checkpoint)
        return self._checkpoints.index(checkpoint)

    def _checkpoint(self, action, key="checkpoint"):
        if isinstance(action[key], str):
            return CheckpointInfo(action["session"], action[key])
        return present(dict(enumerate(self._checkpoints)).get(action[key]))

    def _response(self, spec):
        asked = [each for each in self._requests if "request" not in spec or each.data == evaluate(spec["request"])]
        request, value = present(asked[-1] if asked else None), evaluate(spec["value"])
        if spec.get("unchecked") or "request_id" in spec:
            return ExternalResponse(request.port_info, spec.get("request_id", request.request_id), value)
        return request.create_response(value)

    def _note(self, event):
        """The sixth item is the outermost executor at work. It is not compared, but checks the step's own report."""
        id, data, step, saved = getattr(event, "executor_id", None), event.data, None, None
        match event:
            case SuperStepStartedEvent(start_info=info, step_number=step):
                data = {"sending": sorted(info.sending_executors), "external": info.has_external_messages}
            case SuperStepCompletedEvent(completion_info=info, step_number=step):
                saved = self._reports_checkpoints and self._number(info.checkpoint) is not None
                data = {
                    "activated": sorted(info.activated_executors),
                    "instantiated": sorted(info.instantiated_executors),
                    "pending_messages": info.has_pending_messages,
                    "pending_requests": info.has_pending_requests,
                    "state_updated": info.state_updated,
                }
            case RequestInfoEvent(request=request):
                known = any(each.request_id == request.request_id for each in self._requests)
                id, data = request.port_info.port_id, {"request": encode(request.data), "id_seen_before": known}
                self._requests.append(request)
            case WorkflowOutputEvent():
                data = {"value": encode(data), "tags": sorted(map(str, event.tags))}
            case SubworkflowWarningEvent():
                id = event.sub_workflow_id
            case SubworkflowErrorEvent():
                id = event.subworkflow_id
            case _ if not isinstance(data, BaseException):
                data = encode(data)
        row = [type(event).__name__.removesuffix("Event"), id, data, step, saved]
        self.segment.setdefault("events", []).append([*row, (*getattr(event, "subworkflow_path", ()), id)[0]])
        return row[0]

    def _read_events(self, action):
        if not action.get("read_events", True):
            self.segment["result"] = self.run.new_event_count
            return
        for event in self.run.new_events:
            self._note(event)

    # Actions

    async def do_build(self, action):
        self.stage.builds += 1
        self.workflow = self.stage.build(action.get("graph"))

    async def do_describe(self, action):
        protocol = await present(self.workflow).describe_protocol()
        self.segment["result"] = {
            "accepts": sorted(map(name_of, protocol.accepts)),
            "yields": sorted(map(name_of, protocol.yields)),
            "accepts_all": protocol.accepts_all,
        }

    async def _start(self, action, method, *arguments):
        environment = self.mode.environment(action.get("checkpoints"), action.get("concurrent", False))
        start, workflow = getattr(environment, method), present(self.workflow)
        run = await self.within(TIMEOUT, lambda: start(workflow, *arguments))
        if run is not None:
            self._run = await self._runs.enter_async_context(run)
            self._reports_checkpoints = run.is_checkpointing_enabled
            if self.mode.always_checkpoints and "checkpoints" not in action:
                self._reports_checkpoints = False
            if not isinstance(run, StreamingRun):
                self._read_events(action)

    async def do_stream(self, action):
        await self._start(action, "run_streaming", evaluate(action["input"]), action.get("session"))

    async def do_open(self, action):
        await self._start(action, "open_streaming", action.get("session"))

    async def do_run(self, action):
        await self._start(action, "run", evaluate(action["input"]), action.get("session"))

    async def do_resume_stream(self, action):
        await self._start(action, "resume_streaming", self._checkpoint(action))

    async def do_resume_run(self, action):
        await self._start(action, "resume", self._checkpoint(action))

    async def _watch(self, action):
        answers = list(action.get("answers", ()))
        async for event in self.run.watch_stream(action.get("block", False)):
            kind = self._note(event)
            if kind == "RequestInfo" and answers:
                self._responding = True
                try:
                    await self.run.send_response(event.request.create_response(evaluate(answers.pop(0))))
                finally:
                    self._responding = False
            if kind == action.get("break_on"):
                break

    async def do_watch(self, action):
        await self.within(TIMEOUT, lambda: self._watch(action), lambda: self._watch_is_stuck(action.get("block")))

    async def do_watch_and_cancel(self, action):
        run, over = self.run, anyio.Event()

        async def has_nothing_to_do():
            return over.is_set() or await self._watch_is_stuck(block=True)

        async def cancel():
            await self.stage.clock.advance(action["after_ms"], has_nothing_to_do)
            while self.mode.patience and await self._events_arrive_in(self.mode.patience * 5):
                pass
            await run.cancel_run()

        async with anyio.create_task_group() as group:
            group.start_soon(cancel)
            try:
                await self._watch({"block": True, **action})
            except WorkflowError as error:
                self.segment["error"] = error
            over.set()

    async def do_send(self, action):
        self.segment["result"] = await self.run.try_send_message(evaluate(action["value"]))

    async def do_respond(self, action):
        await self.run.send_response(self._response(action))

    async def do_continue(self, action):
        responses = [self._response(each) for each in action.get("responses", ())]
        messages = [evaluate(each) for each in action.get("messages", ())]
        result = await self.within(TIMEOUT, lambda: self.run.resume(responses=responses, messages=messages))
        self.segment["result"] = bool(result)
        self._read_events(action)

    async def do_new_events(self, action):
        self._read_events({})
        self.segment["result"] = len(self.run.outgoing_events)

    async def do_restore(self, action):
        await self.run.restore(self._checkpoint(action))

    async def do_dispose(self, action):
        await self.run.aclose()

    async def do_wait(self, action):
        await self.stage.clock.advance(action["ms"], self._is_resting)

    async def do_latest(self, action):
        manager = self.mode.environment(action["checkpoints"], False).checkpoint_manager
        self.segment["result"] = self._number(await manager.get_latest_checkpoint(action["session"]))

    async def do_index(self, action):
        manager = self.mode.environment("file", False).checkpoint_manager
        parent = self._checkpoint(action, "parent") if "parent" in action else None
        self.segment["result"] = [
            self._number(each) for each in await manager.retrieve_index(action["session"], parent)
        ]

    async def do_reopen_store(self, action):
        await self.mode.reopen_store()
