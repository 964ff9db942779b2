"""One superstep, worked out on paper from a graph's description. It uses no part of the engine."""

import itertools

import attrs

from agent_workflows import ExternalRequest, ExternalResponse, RequestPortInfo
from tests.parity.values import Animal, encode, evaluate, is_a

_request_ids = itertools.count()


class Failure(Exception):
    def __init__(self, reason, kind="InvalidOperationException"):
        self.error = {"kind": kind, "reason": reason}


class Cancelled(Exception):
    pass


def event(kind, id=None, data=None, step=None, saved=None):
    return [kind, id, data, step, saved]


def _listed(names):
    return [names] if isinstance(names, str) else list(names)


class Graph:
    """Nodes are named by their path of ids, and kept in the order that the builder meets them."""

    def __init__(self, graph):
        self.specs, self.edges, self.tags, self.starts = {}, {}, {}, {}
        self.refused = self.ignored = False
        self._add(graph, ())

    def _add(self, graph, host):
        specs = {spec.get("ref", spec["id"]): spec for spec in graph["executors"]}
        plain, barriers = set(), set()

        def meet(names):
            for spec in (specs[name] for name in _listed(names)):
                path = (*host, spec["id"])
                if self.specs.get(path, {"kind": "placeholder"}).get("kind") == "placeholder":
                    self.specs[path] = spec
                    if "graph" in spec:
                        self._add(spec["graph"], path)
            return [(*host, specs[name]["id"]) for name in _listed(names)]

        def connect(edge, sources, targets):
            if edge["kind"] == "fan_in":
                self.refused |= (frozenset(sources), *targets) in barriers
                barriers.add((frozenset(sources), *targets))
            elif all(edge.get(key) is None for key in ("when", "select", "cases")):
                for pair in itertools.product(sources, targets):
                    if pair in plain and edge.get("idempotent"):
                        self.ignored = True
                        return
                    self.refused |= pair in plain
                    plain.add(pair)
            for source in sources:
                self.edges.setdefault(source, []).append({**edge, "sources": tuple(sources), "targets": targets})

        (self.starts[host],) = meet(graph["start"])
        for edge in graph.get("edges", ()):
            sources = meet(edge["from"])
            if edge["kind"] == "chain":
                for source, target in itertools.pairwise(sources + meet(edge["to"])):
                    connect({"kind": "edge", "idempotent": True}, [source], [target])
            elif edge["kind"] == "switch":
                cases = [(case["when"], meet(case["to"])) for case in edge["cases"]]
                connect({**edge, "cases": [*cases, (True, meet(edge.get("default") or []))]}, sources, [])
            else:
                connect(edge, sources, meet(edge["to"]))
        self.tags |= {path: [] for path in meet(graph.get("outputs", []))}
        self.tags |= {path: ["intermediate"] for path in meet(graph.get("intermediate_outputs", []))}

    def handler(self, path, message):
        handlers = {each["on"]: each for each in self.specs[path].get("handlers", ())}
        kinds = [type(message).__name__, *(["Animal"] if isinstance(message, Animal) else []), "object", "any"]
        return next((handlers[kind] for kind in kinds if kind in handlers), None)

    def takes(self, path, message):
        return "kind" in self.specs[path] or self.handler(path, message) is not None

    def declared(self, path, what, catch_all=True):
        spec = self.specs[path]
        results = [each.get("returns") for each in spec.get("handlers", ()) if catch_all or each["on"] != "any"]
        automatic = spec.get(f"auto_{what}", True)
        return [*spec.get(f"{what}s", ()), *(filter(None, results) if automatic else ())]

    def saves(self, path):
        return "kind" in self.specs[path] or self.specs[path].get("saves_count", False)


@attrs.define
class World:
    """All that a checkpoint holds."""

    step: int = 0
    inbox: list = attrs.Factory(list)  # of (target, source, message)
    barriers: dict = attrs.Factory(dict)
    state: dict = attrs.Factory(dict)
    pending: dict = attrs.Factory(dict)  # request id: (request as shown, port's path, port as it asked)
    carried: dict = attrs.Factory(dict)  # (sub-workflow or port, request id): who asked it
    answers: dict = attrs.Factory(dict)
    counts: dict = attrs.Factory(dict)
    created: set = attrs.Factory(set)
    ran: set = attrs.Factory(set)


class Step:
    """Changes `world` and `counts`. Calls `depart(row)` where .NET is known to do something else."""

    def __init__(self, graph, world, counts, checkpointing, depart, time_left):
        self.graph, self.world, self.counts, self.depart = graph, world, counts, depart
        self.checkpointing, self.time_left = checkpointing, time_left
        self.events, self.writes, self.failures = [], {}, {}
        self.halted = self.cancelled = self.failed = False
        self.took = 0

    def run(self):
        world, known = self.world, set(self.world.created)
        inbox, world.inbox = world.inbox, []
        senders = {source for _, source, _ in inbox}
        start = {"sending": sorted({each[0] for each in senders if each}), "external": None in senders}
        self.events.append(event("SuperStepStarted", None, start, world.step))
        arrivals = [self._enter(target, message) for target, _, message in inbox]
        for path in self.graph.specs:
            if messages := [message for target, message in arrivals if target == path]:
                self._deliver(path, messages)
        if self.cancelled or self._has_failed():
            return
        for written in self.writes.values():
            world.state = {slot: value for slot, value in (world.state | written).items() if value is not None}
        saves = self.checkpointing and any(map(self.graph.saves, world.created))
        info = {
            "activated": sorted({target[0] for target, _, _ in inbox}),
            "instantiated": sorted(path[0] for path in world.created - known if len(path) == 1),
            "pending_messages": bool(world.inbox),
            "pending_requests": bool(world.pending or world.carried),
            "state_updated": any(written for path, written in self.writes.items() if len(path) == 1) or saves,
        }
        self.events.append(event("SuperStepCompleted", None, info, world.step, self.checkpointing))
        world.step += 1

    def _has_failed(self):
        slots = [slot for written in self.writes.values() for slot in written]
        clashes = [slot for slot in slots if slots.count(slot) > 1]
        if self.failures:
            hosts, error = {path[:-1][:1] for path in self.failures}, next(iter(self.failures.values()))
            if hosts != {()}:
                self.depart("a child's failed step is not saved")
            inside = hosts.pop() if len(hosts) == 1 else ()
            self.events.append(event("SubworkflowError" if inside else "WorkflowError", *(inside or [None]), error))
        elif clashes:
            error = Failure(f"more than one writer for key {clashes[0][-1]} in a step").error
            self.events.append(event("WorkflowError", None, error))
        self.failed = bool(self.failures or clashes)
        return self.failed

    def _enter(self, path, message):
        while path in self.graph.starts:
            self.world.created.add(path)
            self.world.ran.add(path)
            self.events += [event("ExecutorInvoked", path[-1], encode(message)), event("ExecutorCompleted", path[-1])]
            if isinstance(message, ExternalResponse):
                asker, port = self.world.carried.pop((path, message.request_id), (None, None))
                return asker, attrs.evolve(message, port_info=port)
            path = self.graph.starts[path]
        return path, message

    def _deliver(self, path, messages):
        self.path, self.clock, spec = path, 0, self.graph.specs[path]
        self.world.created.add(path)
        self.world.ran.add(path)
        hooks = spec.get("hooks", {})
        try:
            try:
                self._do(hooks.get("delivery_starting", ()), {"msg": None})
                for message in messages:
                    if self.graph.takes(path, message):
                        self._handle(spec, message)
            except Failure as failure:
                self.failures[path] = failure.error
            self._do(hooks.get("delivery_finished", ()), {"msg": None})
        except Failure as failure:
            self.failures[path] = failure.error
        except Cancelled:
            self.cancelled = True
        if spec.get("saves_count"):
            self.world.counts[path] = self.counts.get(path, 0)
        self.took = max(self.took, self.clock)

    def _handle(self, spec, message):
        self.events.append(event("ExecutorInvoked", spec["id"], encode(message)))
        try:
            if "kind" in spec:
                result = self._be_port(spec, message)
            else:
                (result,) = self._do(self.graph.handler(self.path, message)["do"], {"msg": message}) or [None]
        except Failure as failure:
            self.events.append(event("ExecutorFailed", spec["id"], failure.error))
            raise
        self.events.append(event("ExecutorCompleted", spec["id"], encode(result)))
        if result is not None and "kind" not in spec:
            self._do(
                [{"op": op, "value": "$it"} for op in ("send", "yield") if spec.get(f"auto_{op}", True)], {"it": result}
            )

    def _be_port(self, spec, message):
        path, port = self.path, RequestPortInfo(spec["request"], spec["response"], spec["id"])
        if isinstance(message, ExternalResponse):
            if message.port_info.port_id != spec["id"]:
                return None
            origin = self.world.carried.pop((path, message.request_id), None)
            for form in [attrs.evolve(message, port_info=origin)] if origin else [message, message.data]:
                self._route(path, form)
            return message
        if isinstance(message, ExternalRequest):
            self.world.carried[path, message.request_id] = message.port_info
            request = attrs.evolve(message, port_info=port)
        elif is_a(message, spec["request"]):
            request = ExternalRequest(port, str(next(_request_ids)), message)
        else:
            return None
        shown, host = request, path[:-1]
        while host:
            name = f"{host[-1]}.{shown.port_info.port_id}"
            shown = attrs.evolve(shown, port_info=attrs.evolve(port, port_id=name))
            if any(self.graph.specs[each].get("kind") == "port" for each in self._route(host, shown)):
                self.world.carried[host, request.request_id] = (path, port)
                return request
            host = host[:-1]
        if shown is not request:
            self.depart("the caller gets a child's request that has no outer port")
        self.world.pending[request.request_id] = (shown, path, port)
        self.events.append(event("RequestInfo", shown.port_info.port_id, shown))
        return request

    def _do(self, ops, variables):
        path = self.path
        for op in ops:
            variables["count"] = self.counts.get(path, 0)
            value = evaluate(op.get("value"), variables)
            match op["op"]:
                case "return":
                    return [value]
                case "if":
                    if returned := self._do(
                        op.get("then" if evaluate(op["cond"], variables) else "else", ()), variables
                    ):
                        return returned
                case "send":
                    self._check_declared("send", value, f"{path[-1]} did not declare that it sends")
                    self._route(path, value, op.get("to"))
                case "yield":
                    self._check_declared("yield", value, "yield of undeclared type")
                    self._show(path, value)
                case "note":
                    self.events.append(event("Note", path[-1], encode(value)))
                case "warn" if len(path) > 1:
                    self.events.append(event("SubworkflowWarning", path[0], value))
                case "warn":
                    self.events.append(event("WorkflowWarning", None, value))
                case "raise":
                    raise Failure(value, "ScenarioError")
                case "raise_cancelled":
                    raise Failure("cancelled", "OperationCanceledException")
                case "halt":
                    self.halted = True
                case "sleep":
                    self.clock += op["ms"]
                    if self.clock > self.time_left:
                        raise Cancelled
                case "count":
                    self.counts[path] = variables["count"] + value
                case _:
                    variables[op.get("into")] = self._use_state(op, value)
        return None

    def _use_state(self, op, value):
        scope = (self.path[:-1], op["scope"]) if op.get("scope") else (self.path, None)
        written, slot = self.writes.setdefault(self.path, {}), (scope, op.get("key"))
        seen = {at: held for at, held in (self.world.state | written).items() if at[0] == scope and held is not None}
        if op["op"] == "write" or (op["op"] == "read_or_init" and slot not in seen):
            seen[slot] = written[slot] = value
        elif op["op"] == "keys":
            return ",".join(sorted(key for _, key in seen))
        elif op["op"] == "clear":
            if seen and not any(at[0] == scope for at in self.world.state):
                self.depart("a same-step clear clears")
            written.update(dict.fromkeys(seen))
        elif op["op"] == "read" and slot in seen and not is_a(seen[slot], op["type"]):
            if slot not in written:
                self.depart("a wrongly typed read raises")
            raise Failure(f"state key {op['key']} is not a {op['type']}")
        return seen.get(slot)

    def _check_declared(self, what, value, complaint):
        if isinstance(value, ExternalRequest | ExternalResponse) and what == "send":
            return
        if not any(is_a(value, name) for name in self.graph.declared(self.path, what)):
            raise Failure(f"{complaint} {type(value).__name__}")
        if not any(is_a(value, name) for name in self.graph.declared(self.path, what, catch_all=False)):
            self.depart("a catch-all's return type is declared")

    def _show(self, path, value):
        while path in self.graph.tags:
            if len(path) == 1:
                self.events.append(
                    event("WorkflowOutput", path[0], {"value": encode(value), "tags": self.graph.tags[path]})
                )
                return
            path = path[:-1]
            if self.graph.specs[path].get("auto_send", True):
                self._route(path, value)
            if not self.graph.specs[path].get("auto_yield", True):
                return

    def _chosen(self, edge, message):
        variables = {"msg": message}
        if edge.get("when_type") and not is_a(message, edge["when_type"]):
            if evaluate(edge["when"], {"msg": {"int": 0, "bool": False}.get(edge["when_type"])}):
                self.depart("a typed condition is not called for another type")
            return []
        if "cases" in edge:
            return next(dict.fromkeys(targets) for when, targets in edge["cases"] if evaluate(when, variables))
        if edge.get("select") is not None:
            places = evaluate(edge["select"], variables)
            if not all(0 <= place < len(edge["targets"]) for place in places):
                raise Failure("index out of range", "ArgumentOutOfRangeException")
            return [edge["targets"][place] for place in places]
        return edge["targets"] if edge.get("when") is None or evaluate(edge["when"], variables) else []

    def _route(self, source, message, to=None):
        world, before = self.world, len(self.world.inbox)
        for edge in self.graph.edges.get(source, ()):
            for target in (each for each in self._chosen(edge, message) if to in (None, each[-1])):
                world.created.add(target)
                arrived = [(target, source, message)] if self.graph.takes(target, message) else []
                if edge["kind"] != "fan_in":
                    world.inbox += arrived
                    continue
                held = world.barriers.setdefault((edge["sources"], target), {})
                held.setdefault(source, []).extend(arrived)
                if held.keys() == set(edge["sources"]):
                    world.inbox += itertools.chain(*world.barriers.pop((edge["sources"], target)).values())
        return [target for target, _, _ in world.inbox[before:]]
