"""Predicts a scenario by our rules, and notes where one of them takes it off the course that .NET recorded.

Past such a point the recording cannot say what should happen, and the prediction stands in. Up to it, the recording
decides, and a test holds this model to the recordings. It knows nothing of agents.
"""

import copy
import math

import attrs

from agent_workflows import ExternalResponse
from tests.parity.model_steps import Failure, Graph, Step, World, event
from tests.parity.player import STARTS, NothingToActOn, present
from tests.parity.values import Cat, Dog, encode, evaluate, is_a

# Refusals that do not depend on what went before, and are taken from the recording.
_RECORDED = ("checkpoint does not match", "no such checkpoint", "not safe for concurrent", "has no checkpoint manager")


@attrs.define
class Built:
    graph: Graph
    counts: dict = attrs.Factory(dict)
    owned: bool = False
    used: bool = False
    was_refused: bool = False


@attrs.define(eq=False)
class Saved:
    store: str
    session: object
    parent: object
    world: World


@attrs.define
class Run:
    built: Built
    store: str | None
    session: object
    lockstep: bool
    owns: bool
    world: World = attrs.Factory(World)
    head: Saved | None = None
    checkpoints: list = attrs.Factory(list)
    unread: list = attrs.Factory(list)
    kept: list = attrs.Factory(list)
    bookmark: int = 0
    time_left: float = math.inf
    had_input: bool = False
    started: bool = False
    halted: bool = False
    ended: bool = False
    closed: bool = False
    must_announce: bool = False


class Model:
    def __init__(self, trace, lockstep):
        self.graphs = {None: trace["graph"], **trace.get("other_graphs", {})}
        self.lockstep = lockstep
        self.built = self._run = None
        self.saved, self.numbered, self.requests, self.departures = [], [], [], []

    @property
    def run(self):
        return present(self._run)

    def predict(self, action, recorded):
        """Gives the segment, and the differences that have set the recording aside."""
        name = action["do"]
        self.segment, self.recorded = {"do": name}, recorded
        try:
            getattr(self, "start" if name in STARTS else f"do_{name}")(action)
        except NothingToActOn:
            return {"do": name, "nothing_to_act_on": True}, list(self.departures)
        except Failure as failure:
            self.segment["error"] = failure.error
        reports = name in {"watch", "watch_and_cancel", "wait", "dispose", "continue", "new_events"}
        if self._run and (reports or (name in {"run", "resume_run"} and "error" not in self.segment)):
            self._report()
        return self.segment, list(self.departures)

    def depart(self, row):
        if row not in self.departures:
            self.departures.append(row)

    def _report(self):
        run = self.run
        self._work_unwatched()
        if run.ended or run.closed:
            status = "Ended"
        elif not run.had_input or (run.world.inbox and not run.started):
            status = "NotStarted"
        else:
            status = "PendingRequests" if run.world.pending else "Idle"
        numbers = [self._number(each) for each in run.checkpoints]
        self.segment |= {"status": status, "checkpoints": len(numbers), "last_checkpoint": [None, *numbers][-1]}
        if run.store:
            self.segment["checkpoint_ids"] = numbers

    def _number(self, saved):
        if saved not in self.numbered:
            self.numbered.append(saved)
        return self.numbered.index(saved)

    def _refuse_as_recorded(self, *reasons):
        error = self.recorded.get("error")
        if error and any(reason in error["reason"] for reason in reasons):
            raise Failure(error["reason"], error["kind"])

    # Working

    def _can_work(self):
        return self.run.world.inbox and not (self.run.halted or self.run.ended or self.run.closed)

    def _step(self):
        run = self.run
        run.started = True
        step = Step(run.built.graph, run.world, run.built.counts, run.store is not None, self.depart, run.time_left)
        step.run()
        run.unread += step.events
        run.time_left -= step.took
        run.ended, run.halted = step.failed or step.cancelled, step.halted
        if step.halted and not run.lockstep:
            self.depart("a halt stops the run after that step")
        if step.failed and run.lockstep and run.world.inbox:
            self.depart("a failed step ends the run")
        if run.store and not run.ended:
            run.head = Saved(run.store, run.session, run.head, copy.deepcopy(run.world))
            run.checkpoints.append(run.head)
            self.saved.append(run.head)

    def _work_unwatched(self):
        if not self.run.lockstep and self._can_work():
            self.run.unread.append(event("WorkflowStarted"))
            while self._can_work():
                self._step()

    def _events(self):
        run = self.run
        run.halted = run.halted and bool(run.unread)
        if run.lockstep and not run.ended:
            run.started = True
            run.unread.append(event("WorkflowStarted"))
            if run.must_announce:
                self._announce()
        while run.unread or self._can_work():
            if run.unread:
                yield run.unread.pop(0)
            elif run.lockstep:
                self._step()
            else:
                self._work_unwatched()

    def _note(self, row):
        if row[0] == "RequestInfo":
            known = any(each.request_id == row[2].request_id for each in self.requests)
            self.requests.append(row[2])
            row = event(*row[:2], {"request": encode(row[2].data), "id_seen_before": known})
        self.segment.setdefault("events", []).append(row)

    def _announce(self):
        self.run.must_announce = False
        shown = [request for request, _, _ in self.run.world.pending.values()]
        self.run.unread += [event("RequestInfo", each.port_info.port_id, each) for each in shown]

    def _check_open(self):
        if self.run.closed:
            raise Failure("run has ended")
        if self.run.ended:
            self.depart("a failed or cancelled run takes no input until it is restored")

    # Input

    def _accepted(self, graph, message):
        """None if the workflow accepts the message, else what it accepts."""
        path = ()
        while path in graph.starts:
            path = graph.starts[path]
        spec = graph.specs[path]
        kinds = [spec["request"]] if "kind" in spec else [each["on"] for each in spec["handlers"]]
        if twice := [kind for kind in kinds if kinds.count(kind) > 1]:
            raise Failure(f"second handler for {twice[0]}", "ArgumentException")
        return None if any(kind == "any" or is_a(message, kind) for kind in kinds) else kinds

    def _check_input(self, graph, message):
        if kinds := self._accepted(graph, message):
            self.depart("input of the wrong type is refused")
            raise Failure(f"input is not among {', '.join(kinds)}")

    def _put(self, message):
        self.run.had_input = True
        self.run.world.inbox.append((self.run.built.graph.starts[()], None, message))

    def _response(self, spec):
        asked = [each for each in self.requests if "request" not in spec or each.data == evaluate(spec["request"])]
        request, value = present(asked[-1] if asked else None), evaluate(spec["value"])
        if not (spec.get("unchecked") or "request_id" in spec or is_a(value, request.port_info.response_type)):
            raise Failure("value is not of the response type of the port")
        return ExternalResponse(request.port_info, spec.get("request_id", request.request_id), value)

    def _answer(self, responses):
        self._check_open()
        if self.run.ended:
            raise Failure("run has ended")
        world = copy.deepcopy(self.run.world)
        for response in responses:
            id, value = response.request_id, response.data
            if id in world.pending and is_a(value, response.port_info.response_type):
                _, asker, port = world.pending.pop(id)
                world.answers[id] = value
                world.inbox.append((asker, None, attrs.evolve(response, port_info=port)))
                continue
            self.depart("a bad, unknown or repeated response is refused")
            if id in world.pending:
                raise Failure("value is not of the response type of the port")
            if id not in world.answers:
                raise Failure("no pending request has that id")
            if world.answers[id] != value:
                raise Failure("request has another answer")
        self.run.world = world

    def _go_to(self, saved, in_place):
        run, world, graph = self.run, copy.deepcopy(saved.world), self.run.built.graph
        hosts = [path for path in graph.starts if path]
        if hosts and (in_place or saved.store == "memory" or set(hosts) & (world.created - world.ran)):
            self.depart("sub-workflows rewind")
        held = [each for barrier in world.barriers.values() for waiting in barrier.values() for each in waiting]
        if saved.store == "file" and any(
            isinstance(message, Dog | Cat) and not (source and type(message).__name__ in graph.declared(source, "send"))
            for _, source, message in [*world.inbox, *held, *((None, None, each) for each in world.state.values())]
        ):
            self.depart("a subclass keeps its class in JSON")
        run.built.counts |= {path: world.counts.get(path, 0) for path in graph.specs if graph.saves(path)}
        run.world, run.head, run.unread, run.time_left = world, saved, [], math.inf
        run.had_input, run.halted, run.ended = True, False, False
        run.checkpoints = self._index(saved.store, saved.session)
        run.must_announce = True
        if in_place or not run.lockstep:
            self._announce()

    def _index(self, store, session):
        return [each for each in self.saved if (each.store, each.session) == (store, session)]

    def _checkpoint(self, number):
        """None for an id that is made up."""
        return None if isinstance(number, str) else present(dict(enumerate(self.numbered)).get(number))

    def _work_and_read(self, action):
        before = len(self.run.kept)
        self.run.kept += self._events()
        if action["do"] == "continue":
            self.segment["result"] = len(self.run.kept) > before
        if action.get("read_events", True):
            self._read_events()
        else:
            self.segment["result"] = len(self.run.kept) - self.run.bookmark

    def _read_events(self):
        for row in self.run.kept[self.run.bookmark :]:
            self._note(row)
        self.run.bookmark = len(self.run.kept)

    # Actions

    def do_build(self, action):
        if not self.saved:  # else the checkpoints' numbers and contents carry the difference on
            self.departures.clear()
        self._refuse_as_recorded("")
        graph = Graph(self.graphs[action.get("graph")])
        if graph.refused:
            self.depart("a duplicate edge is refused")
            raise Failure("edge exists already")
        self.built = Built(graph)

    def do_describe(self, action):
        present(self.built)
        self.segment = copy.deepcopy(self.recorded)

    def start(self, action):
        built, name, concurrent = present(self.built), action["do"], action.get("concurrent", False)
        saved = self._checkpoint(action["checkpoint"]) if "checkpoint" in action else None
        if built.was_refused:
            self.depart("a refused run or resume changes nothing")
        if built.graph.ignored:
            self.depart("an idempotent duplicate edge is ignored")
        shared = [spec for path, spec in built.graph.specs.items() if len(path) == 1 and "kind" not in spec]
        resets = {spec.get("resettable", False) for spec in shared if not spec.get("factory")}
        try:
            self._refuse_as_recorded(*_RECORDED)
            if built.owned:
                raise Failure("workflow is owned by another run")
            if built.used and len(resets) == 2 and not concurrent:
                raise Failure("shared executors could not be reset")
            if "input" in action:
                self._check_input(built.graph, evaluate(action["input"]))
        except Failure as failure:
            built.was_refused |= not built.owned and "checkpoint manager" not in failure.error["reason"]
            raise
        session = saved.session if saved else action.get("session") or object()
        self._run = Run(built, action.get("checkpoints"), session, self.lockstep and not concurrent, not concurrent)
        built.owned = not concurrent
        built.counts |= {path: 0 for path, spec in built.graph.specs.items() if spec.get("factory")}
        if saved:
            self._go_to(saved, in_place=False)
        elif "input" in action:
            self._put(evaluate(action["input"]))
        if name in {"run", "resume_run"}:
            self._work_and_read(action)

    def do_watch(self, action):
        run, answers = self.run, list(action.get("answers", ()))
        self._check_open()
        for row in self._events():
            self._note(row)
            if row[0] == "RequestInfo" and answers:
                self._answer([self._response({"value": answers.pop(0)})])
            if row[0] == action.get("break_on"):
                if run.lockstep and run.unread:
                    self.depart("leaving a lockstep watch loses no event")
                return
        if not (run.ended or run.halted) and (not run.had_input or (action.get("block") and run.world.pending)):
            self.segment["timed_out"] = True

    def do_watch_and_cancel(self, action):
        self.run.time_left = action["after_ms"]
        self.do_watch(action)
        self.segment.pop("timed_out", None)
        self.run.ended = True
        if self.run.lockstep:
            self.depart("a cancelled run has ended, and loses no event")

    def do_send(self, action):
        self._check_open()
        message = evaluate(action["value"])
        self.segment["result"] = not (self.run.ended or self._accepted(self.run.built.graph, message))
        if self.segment["result"]:
            self._put(message)

    def do_respond(self, action):
        self._answer([self._response(action)])

    def do_continue(self, action):
        responses = [self._response(each) for each in action.get("responses", ())]
        messages = [evaluate(each) for each in action.get("messages", ())]
        self._check_open()
        for message in messages:
            self._check_input(self.run.built.graph, message)
        if responses or messages:
            self._answer(responses)
        for message in messages:
            self._put(message)
        self._work_and_read(action)

    def do_new_events(self, action):
        self._read_events()
        self.segment["result"] = len(self.run.kept)

    def do_restore(self, action):
        saved = self._checkpoint(action["checkpoint"])
        self._check_open()
        self._refuse_as_recorded(*_RECORDED)
        self._go_to(present(saved), in_place=True)

    def do_dispose(self, action):
        run, built = self.run, self.run.built
        if run.owns:
            built.counts |= {path: 0 for path, spec in built.graph.specs.items() if spec.get("resettable")}
            built.owned, built.used = False, True
        run.closed, run.owns = True, False

    def do_latest(self, action):
        index = self._index(action["checkpoints"], action["session"])
        self.segment["result"] = self._number(index[-1]) if index else None

    def do_index(self, action):
        index = self._index("file", action["session"])
        if "parent" in action:
            index = [each for each in index if each.parent is self._checkpoint(action["parent"])]
        self.segment["result"] = [self._number(each) for each in index]

    def do_wait(self, action):
        """The report that follows lets the run work."""

    def do_reopen_store(self, action):
        """A store holds the same after it is opened again."""
