"""Actions that branch, loop, jump and end."""

from decimal import Decimal

from agent_workflows.declarative._actions.base import Action, Block, Exit, Outcome
from agent_workflows.declarative._fields import Fields
from agent_workflows.declarative._messages import unwrapped
from agent_workflows.declarative._visit import Visit


class ConditionItem(Action):
    """One of a group's conditions. As in .NET it is an executor, but no action to the caller."""

    exits = ()
    has_events = False

    def read(self, fields: Fields) -> None:
        self.condition = fields.flag("condition", ...)
        self.blocks = [Block(fields.sections("actions"))]

    async def run(self, visit: Visit) -> Outcome:
        return self.blocks[0]


class ConditionGroup(Action):
    exits = ()

    def read(self, fields: Fields) -> None:
        self.blocks = [Block([each]) for each in fields.sections("conditions", required=True)]
        self.blocks.append(Block(fields.sections("elseActions"), "else"))

    async def run(self, visit: Visit) -> Outcome:
        for block in self.blocks[:-1]:
            (item,) = block.actions
            assert isinstance(item, ConditionItem)
            if not item.is_disabled and await visit.get(item.condition):
                return block
        return self.blocks[-1]


class Foreach(Action):
    """Each item has a state key of its own, so that a turn costs the same however many there are."""

    def read(self, fields: Fields) -> None:
        fields.refuse_dialect("source", "Write 'items', and 'value' in place of 'itemName'.")
        self.items = fields.value("items", required=True)
        self.value = fields.variable("value")
        self.index = fields.optional_variable("index")
        self.blocks = [Block(fields.sections("actions"), "each")]

    async def run(self, visit: Visit) -> Outcome:
        table = await visit.get(self.items)
        items = [unwrapped(row) for row in table] if isinstance(table, list) else [table]
        await visit.context.queue_clear_scope()
        for index, item in enumerate(items):
            await visit.context.queue_state_update(f"item {index}", item)
        await visit.context.queue_state_update("count", len(items))
        return await self.come_back(visit, is_break=False)

    async def come_back(self, visit: Visit, is_break: bool) -> Outcome:
        context = visit.context
        index = await context.read_state("next", default=0)
        if not is_break and index < await context.read_state("count", default=0):
            await visit.assign(self.value, await context.read_state(f"item {index}"))
            await visit.assign(self.index, Decimal(index))
            await context.queue_state_update(f"item {index}", None)
            await context.queue_state_update("next", index + 1)
            return self.blocks[0]
        await context.queue_clear_scope()
        if not is_break:
            await visit.assign(self.value, None)
            await visit.assign(self.index, None)
        return Exit.NEXT


class _Leaving(Action):
    async def run(self, visit: Visit) -> Outcome:
        return self.exits[0]


class BreakLoop(_Leaving):
    exits = (Exit.BREAK,)


class ContinueLoop(_Leaving):
    exits = (Exit.CONTINUE,)


class GotoAction(_Leaving):
    exits = (Exit.JUMP,)

    def read(self, fields: Fields) -> None:
        self.target_id = fields.word("actionId", required=True)
        self.target_place = fields.place_of("actionId")


class EndDialog(_Leaving):
    exits = (Exit.END,)


class EndConversation(EndDialog):
    pass


class CancelDialog(EndDialog):
    pass


class CancelAllDialogs(EndDialog):
    pass
