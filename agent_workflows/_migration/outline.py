"""A graph as a checkpoint remembers it: keys, kinds and edges, without any code."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, cast

from agent_workflows._checkpoints.signature import NODE_KINDS, Signature
from agent_workflows._graph.requests import ExternalResponse
from agent_workflows._kernel.rows import CARRIED, REQUESTS, Envelope, carried_key
from agent_workflows._kernel.snapshot import Snapshot
from agent_workflows._kernel.topology import Topology, is_inside, item_path_of, lists_around, template_of

Rename = Callable[[str], str]


def frame_of(key: str) -> str:
    return key.rpartition("/")[0]


def path_of(key: str) -> str:
    """The key as users write it: `child/id`."""
    return template_of(key).replace("%2F", "/").replace("%25", "%")


def id_of(key: str) -> str:
    return path_of(template_of(key).rpartition("/")[2])


def barrier_target(barrier_key: str) -> str:
    return barrier_key.strip("/")


def _items_around(key: str) -> Iterator[tuple[str, str]]:
    """The template of each enclosing map, with the part of the key that names its list and item."""
    for list_key in lists_around(key):
        index = key[len(list_key) :].split("/")[1:2]
        yield template_of(frame_of(list_key)), "/".join(["", list_key.rpartition("/")[2], *index])


def in_items_of(key: str, template: str, rename_map: Rename = str) -> str:
    """`template`, in the same items as `key` as far as it is in the same maps."""
    result, done = "", 0
    for old_map, part in _items_around(key):
        new_map = rename_map(old_map)
        if not template.startswith(f"{new_map}/") and template_of(key) != old_map:
            break
        result, done = result + template[done : len(new_map)] + part, len(new_map)
    return result + template[done:]


class _Place(NamedTuple):
    """What admitting input and closing requests ask of a node. Its key tells all of that."""

    key: str
    frame: str
    parents: list[str]
    item_path: tuple[int, ...]


class _Places(dict[str, _Place]):
    def __missing__(self, key: str) -> _Place:
        return _Place(key, frame_of(key), template_of(key).split("/")[:-1], tuple(item_path_of(key)))


class _KeysOnly(NamedTuple):
    nodes: _Places
    start: _Place


class Outline:
    def __init__(self, signature: Signature) -> None:
        self.kinds: dict[str, str] = {keys[0]: kind for kind, keys, _, _ in signature if kind in NODE_KINDS}
        self.port_types: dict[str, str] = {keys[0]: detail for kind, keys, _, detail in signature if kind == "port"}
        # By the key of the sub-workflow or map, or "".
        self.starts: dict[str, str] = {frame_of(keys[0]): keys[0] for kind, keys, _, _ in signature if kind == "start"}
        self.keys_by_path = {path_of(key): key for key in self.kinds}
        self._edges = {(source, sink) for _, sources, sinks, _ in signature for source in sources for sink in sinks}
        # By barrier key, numbered as `Topology` does.
        self.barrier_sources: dict[str, list[str]] = {}
        for sources, target in sorted((keys, sinks[0]) for kind, keys, sinks, _ in signature if "barrier" in kind):
            key = f"/{target}"
            while key in self.barrier_sources:
                key += "/"
            self.barrier_sources[key] = sources

    def as_topology(self) -> Topology:
        """Good for `admit` and `RequestCloser` only."""
        places = _Places()
        return cast(Topology, _KeysOnly(places, places[self.starts[""]]))

    def kind_of(self, key: str) -> str | None:
        """None also if the key is not in an item of just those maps that its node is in."""
        template = template_of(key)
        maps = {frame for frame in self.starts if self.kinds.get(frame) == "map" and template.startswith(f"{frame}/")}
        named = {map_key for map_key, _ in _items_around(key)}
        kind = self.kinds.get(template)
        return kind if named == maps or (kind == "map" and named == maps | {template}) else None

    def is_way_in(self, source: str | None, target: str) -> bool:
        """Whether this is the caller's message for the start, or a map's for the start of an item."""
        frame = "" if source is None else template_of(source)
        return self.starts.get(frame) == template_of(target)

    def connects(self, source: str | None, target: str) -> bool:
        has_edge = source is not None and (template_of(source), template_of(target)) in self._edges
        return has_edge or self.is_way_in(source, target)

    def receiver_of(self, envelope: Envelope, snapshot: Snapshot) -> str:
        """Who handles the message, behind the doors of sub-workflows. The same as `plan` finds."""
        key, message = envelope.target, envelope.message
        while self.kinds.get(template := template_of(key)) == "sub-workflow":
            if type(message) is ExternalResponse:
                asked = snapshot.table(CARRIED).get(carried_key(key, message.request_id))
                asked = asked or snapshot.table(REQUESTS).get(message.request_id)
                return str(asked.asker) if asked and is_inside(asked.asker, (key,)) else key
            key += self.starts[template][len(template) :]
        return key
