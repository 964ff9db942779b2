"""Actions that add rows to a table and take them from it."""

import functools

from agent_workflows._formulas import Value
from agent_workflows.declarative._actions.base import Action
from agent_workflows.declarative._errors import DeclarativeActionError
from agent_workflows.declarative._expressions import LIMITS, kind_of, within_limits
from agent_workflows.declarative._fields import Fields
from agent_workflows.declarative._variables import Row
from agent_workflows.declarative._visit import Visit

_CHANGES = {
    "AddItemOperation": "Add",
    "RemoveItemOperation": "Remove",
    "ClearItemsOperation": "Clear",
    "TakeFirstItemOperation": "TakeFirst",
    "TakeLastItemOperation": "TakeLast",
}


class EditTable(Action):
    def read(self, fields: Fields) -> None:
        self.change = fields.fixed_choice("changeType", _CHANGES.values())
        self._read_operands(fields, fields)

    def _read_operands(self, fields: Fields, operands: Fields) -> None:
        self.table = fields.variable("itemsVariable")
        self.value = operands.value("value", required=self.change in ("Add", "Remove"))
        self.result = operands.optional_variable("resultVariable")

    async def run(self, visit: Visit) -> None:
        if self.change == "Add":
            value = await visit.get(self.value)
            if (added := await visit.variables.add_row(self.table, functools.partial(_fitted, value))) is not None:
                await visit.assign(self.result, added)
                return
        rows = await visit.read(self.table)
        if not isinstance(rows, list):
            raise DeclarativeActionError(f"{self.table} must be a table, not {kind_of(rows)}. Start it as =[].")
        result: Value = None
        if self.change == "Remove":
            unwanted = await visit.get(self.value)
            if not isinstance(unwanted, list):
                return
            keys = set(map(_key, unwanted))
            rows, result = [row for row in rows if _key(row) not in keys], {}
        elif self.change == "Clear":
            rows = []
        elif rows:
            rows, result = (rows[1:], rows[0]) if self.change == "TakeFirst" else (rows[:-1], rows[-1])
        await visit.assign(self.table, rows)
        await visit.assign(self.result, result)


class EditTableV2(EditTable):
    def read(self, fields: Fields) -> None:
        kind, operands = fields.variant("changeType", _CHANGES, required=True)
        self.change = _CHANGES.get(kind or "")
        self._read_operands(fields, operands)
        if self.change not in ("TakeFirst", "TakeLast"):
            self.result = None


def _fitted(value: Value, length: int, last: Row | None) -> Row:
    if length >= LIMITS.rows:
        raise DeclarativeActionError(f"The table has {LIMITS.rows:,} rows, the limit.")
    if last is None:
        row = value if isinstance(value, dict) else {"Value": value}
    else:
        row = {column: value.get(column) if isinstance(value, dict) else value for column in last}
    # Checked as a table, so that a loop which adds a table to itself meets the limits.
    within_limits([row])
    return row


def _key(value: Value) -> object:
    """Equal for equal values, whatever the order of their fields. To Python `True` equals 1."""
    if isinstance(value, dict):
        return frozenset((name, _key(each)) for name, each in value.items())
    return tuple(map(_key, value)) if isinstance(value, list) else (isinstance(value, bool), value)
