"""Requests and responses name their port, wherever they lie. This keeps those names in step with the renames.

A name is relative to the workflow of the executor that holds it: `child.ask` outside a sub-workflow is `ask` inside.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from agent_workflows._graph.requests import RequestPort, RequestPortInfo
from agent_workflows._kernel.topology import key_in, template_of
from agent_workflows._migration.outline import Outline, Rename, frame_of, id_of

# The ports of the executor with that key, or if there is none, of all in its workflow.
PortsOf = Callable[[str], Mapping[str, RequestPort[Any, Any]]]


class _Mention(NamedTuple):
    """In the old graph's keys."""

    info: RequestPortInfo
    holder: str
    # The port, or the executor whose own port it is. If that is unknown, a key in its workflow.
    owner: str
    local_id: str


class PortMentions:
    """Changes each `RequestPortInfo` in place, as it may be deep inside a user's value. Nobody else has them yet."""

    def __init__(self, old: Outline) -> None:
        self._old = old
        self._mentions: dict[int, _Mention] = {}

    def note(self, info: RequestPortInfo, holder: str, asker: str | None = None) -> None:
        """A later note on the same one corrects the earlier."""
        holder = template_of(holder)
        frame, local_id = frame_of(holder), info.port_id
        while inner := self._inner_frame(frame, local_id, asker):
            frame, local_id = inner, local_id[len(id_of(inner)) + 1 :]
        owner = self._owner_of(frame, local_id) if asker is None else template_of(asker)
        self._mentions[id(info)] = _Mention(info, holder, owner, local_id)

    def _inner_frame(self, frame: str, port_id: str, asker: str | None) -> str | None:
        if asker is None and self._old.kinds.get(key_in(frame, port_id)) == "port":
            return None
        inner = (each for each in self._old.starts if each and frame_of(each) == frame)
        on_the_way = (each for each in inner if asker is None or template_of(asker).startswith(f"{each}/"))
        return max((each for each in on_the_way if port_id.startswith(f"{id_of(each)}.")), key=len, default=None)

    def _owner_of(self, frame: str, local_id: str) -> str:
        key = key_in(frame, local_id)
        prefixes = (each for each in self._old.kinds if frame_of(each) == frame and key.startswith(f"{each}_"))
        return key if key in self._old.kinds else max(prefixes, key=len, default=key)

    def rename(self, new_key: Rename, ports_of: PortsOf | None = None, *, keeps_lost_types: bool = False) -> None:
        """With `ports_of`, each takes the types of its port in the new graph, or `object` if it has none."""
        for info, old_holder, old_owner, old_id in self._mentions.values():
            frame, owner = frame_of(new_key(old_holder)), new_key(old_owner)
            # An executor's own port may be named after it, as an agent's are.
            derived = old_id.replace(id_of(old_owner), id_of(owner), 1)
            local_id = derived if self._old.kinds.get(old_owner) == "port" else old_id
            if ports_of is not None:
                ports = ports_of(owner)
                port = ports.get(local_id) or ports.get(derived)
                local_id = port.id if port else local_id
                if port or not keeps_lost_types:
                    object.__setattr__(info, "request_type", port.request if port else object)
                    object.__setattr__(info, "response_type", port.response if port else object)
            hosts = owner.removeprefix(f"{frame}/").split("/")[:-1]
            object.__setattr__(info, "port_id", ".".join([*map(id_of, hosts), local_id]))
