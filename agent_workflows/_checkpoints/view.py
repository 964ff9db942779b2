"""A checkpoint's tables, arranged for people."""

import copy
import datetime as dt
from collections import Counter
from collections.abc import Mapping
from typing import Any

import attrs

from agent_workflows._checkpoints.encoder import Tree
from agent_workflows._checkpoints.history import GRAPH, INBOX, Stored, well_formed
from agent_workflows._checkpoints.readable import readable
from agent_workflows._checkpoints.session_scan import time_of
from agent_workflows._checkpoints.signature import NODE_KINDS
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._kernel.rows import (
    ANSWERS,
    ATTRIBUTES,
    DEFERRED,
    LISTS,
    REQUESTS,
    SESSION,
    TIMERS,
    Envelope,
    Table,
    named_row,
)
from agent_workflows._kernel.topology import item_path_of, template_of
from agent_workflows._times import from_microseconds


@attrs.frozen(kw_only=True)
class CheckpointView:
    """A copy of what one checkpoint holds. All from `state` on is data for `json.dumps`.

    An executor inside a sub-workflow is named `"sub-workflow/executor"`, and so is a scope. A message, request,
    timer or list inside a map also has an `item_path`. An item's state is under a name that holds its list and index.
    An object is a dict with its class's name under `"$type"`.
    """

    info: CheckpointInfo
    parent: CheckpointInfo | None
    """The checkpoint that this one followed, which may have been pruned since."""
    owner: str | None
    step: int
    """The superstep that it ends, from 0."""
    time: dt.datetime
    state: dict[str, dict[str, Any]]
    """Each executor's own state, by executor and key."""
    shared_state: dict[str, dict[str, Any]]
    """The state in named scopes, by scope and key."""
    fields: dict[str, dict[str, Any]]
    """The `saved_fields`, by executor and name."""
    messages: list[dict[str, Any]]
    """What the next superstep delivers: `source` (None for the caller), `target` and `message`."""
    barriers: list[dict[str, Any]]
    """The barriers that are partly full: `target`, `arrived` (messages by source) and `waiting_for`."""
    requests: list[dict[str, Any]]
    """The pending requests, oldest first: `request_id`, `port_id`, `executor`, `request_type`, `response_type`
    and `data`, and `expires_at` if there is a deadline."""
    answers: dict[str, list[Any]]
    """The answers given so far, by request id."""
    nodes: list[dict[str, Any]]
    """The graph's nodes: `id`, `kind`, `type` (a class's name, a port's types, or None), `is_start` and `is_output`."""
    edges: list[dict[str, Any]]
    """The graph's edges: `kind`, `sources` and `targets`."""
    timers: list[dict[str, Any]] = attrs.Factory(list)
    """The timers, earliest first: `key`, `executor`, `due_at` and `message`."""
    maps: list[dict[str, Any]] = attrs.Factory(list)
    """The lists that maps are working on: `map`, `items`, and `results` and `failures` by index."""
    attributes: dict[str, Any] = attrs.Factory(dict)
    """What `set_attribute` has set."""
    version: int = 1
    """The workflow's version."""
    note: str | None = None
    """Why the checkpoint was made, if a migration, an edit or a cancellation made it."""

    def to_json(self) -> dict[str, Any]:
        """The whole view as data for `json.dumps`."""
        heading = {
            "session_id": self.info.session_id,
            "checkpoint_id": self.info.checkpoint_id,
            "parent_id": self.parent and self.parent.checkpoint_id,
        }
        rest = attrs.asdict(self, recurse=False, filter=attrs.filters.exclude("info", "parent"))
        return heading | copy.deepcopy(rest) | {"time": self.time.isoformat()}


def view_of(info: CheckpointInfo, stored: Stored) -> CheckpointView:
    record = stored.record
    with well_formed(stored.name):
        parts = {name: readable(tree) for name, tree in sections(stored).items()}
    for name in ("barriers", "requests", "nodes", "timers", "maps"):
        parts[name] = list(parts[name].values())
    parent = None if record["parent"] is None else CheckpointInfo(info.session_id, record["parent"])
    return CheckpointView(
        info=info, parent=parent, owner=record["owner"], step=record["step"], time=time_of(record), **parts
    )


def sections(stored: Stored) -> dict[str, Tree]:
    """The parts of a view, still as trees, so that a diff sees what showing them leaves out."""
    graph = stored.trees[GRAPH]
    envelopes = [Envelope(*each) for each in stored.trees[INBOX]] + list(_rows(stored, DEFERRED).values())
    return {
        "state": _state(stored, "own"),
        "shared_state": _state(stored, "shared"),
        "fields": _state(stored, "fields"),
        "messages": [*map(_message, envelopes)],
        "barriers": _barriers(stored),
        "requests": _requests(stored),
        "answers": _sorted({id: [row.data for row in rows] for id, rows in _rows(stored, ANSWERS).items()}),
        "nodes": _nodes(graph),
        "edges": [_dict(kind=kind, sources=sources, targets=sinks) for kind, sources, sinks, _ in graph if sinks],
        "timers": _timers(stored),
        "maps": _maps(stored),
        "attributes": _sorted(stored.rows(ATTRIBUTES)),
        "version": stored.version,
        "note": stored.rows(SESSION).get("note"),
    }


def _rows(stored: Stored, table: Table) -> dict[str, Any]:
    return {key: named_row(table, tree) for key, tree in stored.rows(table).items()}


def _in_item(key: str) -> dict[str, Tree]:
    path = item_path_of(key)
    return {"item_path": path} if path else {}


def _message(envelope: Envelope) -> Tree:
    source, target = envelope.source and template_of(envelope.source), template_of(envelope.target)
    return _dict(source=source, target=target, message=envelope.message, **_in_item(envelope.target))


def _timers(stored: Stored) -> Tree:
    found = {}
    for key, timer in sorted(_rows(stored, TIMERS).items(), key=lambda item: (_number(item[1].due), item[1].order)):
        due_at, executor = from_microseconds(_number(timer.due)).isoformat(), template_of(timer.executor)
        found[key.removeprefix("//")] = _dict(
            key=timer.key, executor=executor, due_at=due_at, message=timer.message, **_in_item(timer.executor)
        )
    return _dict(found)


def _number(tree: Tree) -> int:
    return int(tree["$int"], 16) if isinstance(tree, dict) else int(tree)


def _maps(stored: Stored) -> Tree:
    found = {}
    for key, opened in _rows(stored, LISTS).items():
        failures = {str(row.item): row.failure for row in _rows(stored, ("failures", key)).values()}
        results = _dict(stored.rows(("results", key)))
        found[key] = _dict(
            map=template_of(opened.map),
            items=opened.items,
            results=results,
            failures=_dict(failures),
            **_in_item(opened.map),
        )
    return _sorted(found)


def _dict(items: Mapping[str, Tree] | None = None, /, **named: Tree) -> Tree:
    return {"$dict": [[key, value] for key, value in (items or named).items()]}


def _sorted(items: Mapping[str, Tree]) -> Tree:
    return _dict({key: items[key] for key in sorted(items)})


def _state(stored: Stored, kind: str) -> Tree:
    scopes: dict[str, dict[str, Tree]] = {}
    for (table, key), tree in stored.trees.items():
        if table[0] == kind:
            name = table[1]
            if kind == "shared":
                scope = table[2].replace("%", "%25").replace("/", "%2F")
                name = f"{name}/{scope}" if name else scope
            scopes.setdefault(name, {})[key] = tree
    return _sorted({name: _sorted(rows) for name, rows in scopes.items()})


def _barriers(stored: Stored) -> Tree:
    found: dict[str, Tree] = {}
    earlier: Counter[str] = Counter()
    joins = sorted((sources, sinks[0]) for kind, sources, sinks, _ in stored.trees[GRAPH] if kind.endswith("barrier"))
    for sources, target in joins:
        name = target + "/" * earlier[target]
        earlier[target] += 1
        if rows := _rows(stored, ("barrier", f"/{name}")):
            arrived = _sorted({source: [each.message for each in row.messages] for source, row in rows.items()})
            found[name] = _dict(target=target, arrived=arrived, waiting_for=[key for key in sources if key not in rows])
    return _sorted(found)


def _requests(stored: Stored) -> Tree:
    found = {}
    for id, (_, executor, request, _) in sorted(_rows(stored, REQUESTS).items(), key=lambda item: item[1].order):
        deadline = {"expires_at": request["expires_at"]} if request.get("expires_at") else {}
        port_id, request_type, response_type = request["port_info"]["$value"]
        found[id] = _dict(
            request_id=id,
            port_id=port_id,
            executor=template_of(executor),
            request_type=request_type,
            response_type=response_type,
            data=request["data"],
            **deadline,
            **_in_item(executor),
        )
    return _dict(found)


def _nodes(graph: Tree) -> Tree:
    starts, outputs = ({keys[0] for kind, keys, _, _ in graph if kind == role} for role in ("start", "output"))
    nodes = ((keys[0], kind, detail) for kind, keys, _, detail in graph if kind in NODE_KINDS)
    return _sorted(
        {
            id: _dict(id=id, kind=kind, type=detail or None, is_start=id in starts, is_output=id in outputs)
            for id, kind, detail in nodes
        }
    )
