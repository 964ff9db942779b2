"""One named scope of the workflow's state, kept in step with the client's `state`."""

import json

from ag_ui.core import BaseEvent, CustomEvent, StateDeltaEvent, StateSnapshotEvent

from agent_workflows import CheckpointInfo, CheckpointManager
from agent_workflows._front_ends.views import key_of
from agent_workflows._json_values import JsonValueError, to_json
from agent_workflows.ag_ui._errors import invalid_input
from agent_workflows.ag_ui._marker import Json
from agent_workflows.ag_ui._request import MAX_ID_LENGTH
from agent_workflows.ag_ui._sse import MAX_EVENT_SIZE, as_bytes


async def read_scope(manager: CheckpointManager, checkpoint: CheckpointInfo, scope: str) -> Json:
    return (await manager.view(checkpoint)).shared_state.get(key_of(scope), {})


def changes_in(sent: object, kept: Json) -> Json:
    """What the client has changed. A key that it leaves out stays, as a page that was just loaded has none."""
    if not isinstance(sent, dict | None):
        raise invalid_input("state: Expected an object.")
    if not all(0 < len(key) <= MAX_ID_LENGTH for key in sent or ()):
        raise invalid_input(f"state: A key has 1 to {MAX_ID_LENGTH} characters.")
    return {key: value for key, value in (sent or {}).items() if not _same(value, kept.get(key))}


def _same(first: object, second: object) -> bool:
    """As JavaScript sees it: 1.0 is 1, true is not, and a long integer is rounded."""

    def in_a_browser(data: object) -> str:
        return json.dumps(json.loads(json.dumps(data), parse_int=float), sort_keys=True)

    return in_a_browser(first) == in_a_browser(second)


class StateEvents:
    """For one stream: the whole state first, and after that the keys that change."""

    def __init__(self) -> None:
        self._sent: Json | None = None

    def for_values(self, values: Json) -> list[BaseEvent]:
        try:
            if len(as_bytes(to_json(values))) > MAX_EVENT_SIZE:
                raise JsonValueError("It is too large")
        except JsonValueError as error:
            return [CustomEvent(name="workflow_warning", value=f"The state was left out. {error}")]
        before, self._sent = self._sent, values
        if before is None:
            return [StateSnapshotEvent(snapshot=values)]
        delta: list[Json] = [{"op": "remove", "path": _pointer(key)} for key in before if key not in values]
        delta += [
            {"op": "add", "path": _pointer(key), "value": value}  # On an object, JSON Patch's "add" also replaces.
            for key, value in values.items()
            if key not in before or not _same(value, before[key])
        ]
        return [StateDeltaEvent.model_validate({"delta": delta})] if delta else []


def _pointer(key: str) -> str:
    return "/" + key.replace("~", "~0").replace("/", "~1")
