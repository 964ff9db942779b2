"""Actions that set and clear variables."""

from agent_workflows.declarative._actions.base import Action
from agent_workflows.declarative._fields import Fields
from agent_workflows.declarative._visit import Visit

_SCOPE_TO_CLEAR = {
    "ConversationScopedVariables": "Local",
    "AllGlobalVariables": "Global",
    "ConversationHistory": None,
    "UserScopedVariables": None,
}


class SetVariable(Action):
    def read(self, fields: Fields) -> None:
        fields.refuse_dialect("path", "Write 'variable'.")
        self.variable = fields.variable("variable")
        self.value = fields.value("value", required=True)

    async def run(self, visit: Visit) -> None:
        await visit.assign(self.variable, await visit.get(self.value))


class SetTextVariable(Action):
    def read(self, fields: Fields) -> None:
        self.variable = fields.variable("variable")
        self.value = fields.template("value", required=True)

    async def run(self, visit: Visit) -> None:
        await visit.assign(self.variable, await visit.get(self.value))


class SetMultipleVariables(Action):
    def read(self, fields: Fields) -> None:
        items = fields.sections("assignments", required=True)
        self.assignments = [(each.variable("variable"), each.value("value", required=True)) for each in items]

    async def run(self, visit: Visit) -> None:
        for variable, value in self.assignments:
            await visit.assign(variable, await visit.get(value))


class ResetVariable(Action):
    def read(self, fields: Fields) -> None:
        self.variable = fields.variable("variable")

    async def run(self, visit: Visit) -> None:
        await visit.assign(self.variable, None)


class ClearAllVariables(Action):
    def read(self, fields: Fields) -> None:
        self.variables = fields.choice("variables", _SCOPE_TO_CLEAR, "ConversationScopedVariables")

    async def run(self, visit: Visit) -> None:
        if scope := _SCOPE_TO_CLEAR[await visit.get(self.variables)]:
            await visit.context.queue_clear_scope(scope)
