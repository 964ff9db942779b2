"""Variables as workflow state: a scope for each scope, and a key for each variable. The keys are a stored format.

A checkpoint looks over every value that its superstep read or wrote, so a loop that rewrote a table to add each row
would take quadratic time. Rows added to a long table `Rows` therefore wait under keys of their own, `Rows +101` and so
on, with the table's length under `Rows +`, until the variable is next read or set.
"""

from collections.abc import Callable

from agent_workflows import WorkflowContext
from agent_workflows._formulas import Value
from agent_workflows.declarative._expressions import Variable

Row = dict[str, Value]

_LONG_TABLE = 100


class VariableStore:
    """A value is never changed in place, so variables may share parts."""

    def __init__(self, context: WorkflowContext) -> None:
        self._context = context

    async def read(self, variable: Variable) -> Value:
        value: Value = await self._context.read_state(variable.name, variable.scope)
        if isinstance(value, list) and (added := await self._take_added(variable)):
            value = value + added
            await self._context.queue_state_update(variable.name, value, variable.scope)
        return value

    async def write(self, variable: Variable, value: Value) -> None:
        await self._take_added(variable)
        await self._context.queue_state_update(variable.name, value, variable.scope)

    async def add_row(self, variable: Variable, make_row: Callable[[int, Row | None], Row]) -> Row | None:
        """`make_row` gets the table's length and its last row. Gives `None` if the variable holds no table."""
        context, (scope, name) = self._context, variable
        if length := await context.read_state(f"{name} +", scope):
            row = make_row(length, await context.read_state(f"{name} +{length}", scope))
        elif isinstance(rows := await self.read(variable), list):
            length = len(rows)
            row = make_row(length, rows[-1] if rows else None)
            if length < _LONG_TABLE:
                await self.write(variable, [*rows, row])
                return row
        else:
            return None
        await context.queue_state_update(f"{name} +{length + 1}", row, scope)
        await context.queue_state_update(f"{name} +", length + 1, scope)
        return row

    async def _take_added(self, variable: Variable) -> list[Row]:
        context, (scope, name) = self._context, variable
        added: list[Row] = []
        if length := await context.read_state(f"{name} +", scope):
            await context.queue_state_update(f"{name} +", None, scope)
            while (row := await context.read_state(key := f"{name} +{length - len(added)}", scope)) is not None:
                await context.queue_state_update(key, None, scope)
                added.append(row)
        return added[::-1]
