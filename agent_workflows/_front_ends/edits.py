"""Sets one value of a session from JSON, and says beforehand what would change."""

import contextlib
from collections.abc import Iterator
from typing import Any, Literal, Union

import attrs

from agent_workflows import (
    CheckpointChange,
    CheckpointInfo,
    CheckpointView,
    ConfigurationError,
    SessionDraft,
    Workflow,
)
from agent_workflows._front_ends.views import written_path
from agent_workflows._json_values import JsonTypeError, JsonValueError, from_json, to_json
from agent_workflows.durable import DurableExecutionEnvironment

_PLAIN = (str, int, float, bool, type(None))


@attrs.frozen
class ValueAddress:
    """Where a `CheckpointView` shows a value.

    `holder` is the executor, the scope, or a message's target. A message's `key` is its index among that target's.
    """

    section: Literal["state", "shared_state", "fields", "messages"]
    holder: str
    key: str

    def __str__(self) -> str:
        return f"{self.section}.{self.holder}" + (f"[{self.key}]" if self.section == "messages" else f".{self.key}")


class _LookedEnoughError(Exception):
    """Ends an edit that only reads, so that nothing is stored."""


@attrs.frozen
class ValueEditor:
    """Each method raises what `environment.edit` does, and refuses unless `head` is still the session's."""

    environment: DurableExecutionEnvironment
    workflow: Workflow
    head: CheckpointView
    address: ValueAddress

    async def read(self) -> Any:
        """The value as JSON that can be given back."""
        return _as_json(await self._old_value())

    async def preview(self, data: Any) -> list[CheckpointChange]:
        """Raises `JsonValueError` unless `data` fits the type that the value has."""
        old = await self._old_value()
        return list(_changes(str(self.address), _as_json(old), to_json(_in_place_of(old, data))))

    async def apply(self, data: Any, note: str | None) -> CheckpointInfo:
        def edit(draft: SessionDraft) -> None:
            holder, key = self._slot(draft)
            if self.address.section == "messages":
                holder.data = _in_place_of(holder.data, data)
            else:
                holder[key] = _in_place_of(holder.get(key), data)

        info, said = self.head.info, f"Edited {self.address}" + (f": {note}" if note else ".")
        return await self.environment.edit(self.workflow, info.session_id, edit, at=info, note=said)

    async def _old_value(self) -> Any:
        found = []

        def look(draft: SessionDraft) -> None:
            holder, key = self._slot(draft)
            found.append(holder.data if self.address.section == "messages" else holder.get(key))
            raise _LookedEnoughError

        with contextlib.suppress(_LookedEnoughError):
            await self.environment.edit(self.workflow, self.head.info.session_id, look, at=self.head.info)
        return found[0]

    def _slot(self, draft: SessionDraft) -> tuple[Any, str]:
        section, holder, key = attrs.astuple(self.address)
        if section == "messages":
            return self._message(draft), key
        mappings = {"state": draft.state, "fields": draft.fields, "shared_state": draft.shared_state}
        return mappings[section](written_path(holder)), key

    def _message(self, draft: SessionDraft) -> Any:
        """A draft leaves out what a failed superstep has delivered, so a view's index may not be its own."""
        target, index = self.address.holder, self.address.key
        shown = [tuple(each.get("item_path", ())) for each in self.head.messages if each["target"] == target]
        if not index.isdecimal() or len(index) > 9 or int(index) >= len(shown):
            targets = ", ".join(dict.fromkeys(each["target"] for each in self.head.messages)) or "nobody"
            raise ConfigurationError(f"No message {index} waits for {target!r}. Messages wait for: {targets}.")
        item = shown[int(index)]
        waiting = [each for each in draft.messages if (each.target_id, each.item_path) == (written_path(target), item)]
        if len(waiting) < shown.count(item):
            raise ConfigurationError(f"{target!r} has handled that message already, or a migration renames it.")
        return waiting[shown[: int(index)].count(item)]


def _in_place_of(old: Any, data: Any, path: str = "$") -> Any:
    """`data` as a value of the type that `old` has. An object keeps the fields that `data` leaves out."""
    before = _as_json(old)
    if not any(_changes(path, before, data)):
        return old
    if old is None or data is None:
        return data
    if type(old) is dict and isinstance(data, dict) and all(type(key) is str for key in old):
        return {key: _in_place_of(old.get(key), each, f"{path}.{key}") for key, each in data.items()}
    if not _comes_back_the_same(old, before):
        raise _not_editable(old)
    if isinstance(before, dict) and isinstance(data, dict) and not isinstance(old, dict):
        data = before | data
    try:
        return from_json(_type_of(old), data)
    except JsonValueError as error:
        raise JsonValueError(error.problem, path + error.path[1:]) from None


def _as_json(value: Any) -> Any:
    try:
        return to_json(value)
    except JsonValueError:
        raise _not_editable(value) from None


def _comes_back_the_same(value: Any, data: Any) -> bool:
    """A `Decimal` in a field of type `Any` would not, for one: it would come back as text."""
    try:
        return bool(from_json(_type_of(value), data) == value)
    except (JsonTypeError, JsonValueError):
        return False


def _not_editable(value: Any) -> ConfigurationError:
    name = type(value).__name__
    return ConfigurationError(f"This {name} cannot be written as JSON without loss. Use environment.edit, in code.")


def _type_of(value: Any) -> Any:
    """Containers of plain data take any. Those of objects take the classes that they hold."""

    def of_items(items: Any) -> Any:
        return Any if all(map(_is_plain, items)) else Union[tuple(dict.fromkeys(map(_type_of, items)))]  # noqa: UP007

    kind: Any = type(value)
    if kind is dict:
        return kind[type(next(iter(value), "")), of_items(value.values())]
    if kind in (list, set, frozenset):
        return kind[of_items(value)]
    return kind[of_items(value), ...] if kind is tuple else kind


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_plain(each) for key, each in value.items())
    return all(map(_is_plain, value)) if type(value) is list else type(value) in _PLAIN


def _changes(path: str, before: Any, after: Any) -> Iterator[CheckpointChange]:
    if type(before) is type(after) and isinstance(before, dict | list):
        old, new = (_parts(each) for each in (before, after))
        for step in old | new:
            if step in old and step in new:
                yield from _changes(path + step, old[step], new[step])
            else:
                yield CheckpointChange(path + step, "added" if step in new else "removed", old.get(step), new.get(step))
    elif type(before) is not type(after) or before != after:
        yield CheckpointChange(path, "changed", before, after)


def _parts(data: Any) -> dict[str, Any]:
    if isinstance(data, list):
        return {f"[{index}]": each for index, each in enumerate(data)}
    return {f".{key}": each for key, each in data.items()}
