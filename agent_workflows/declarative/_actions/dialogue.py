"""Actions that speak to the user and ask them."""

from agent_workflows.agents import AgentResponse
from agent_workflows.declarative._actions.base import Action, Ask, Port, messages_of
from agent_workflows.declarative._actions.entities import ENTITIES
from agent_workflows.declarative._fields import Fields
from agent_workflows.declarative._messages import to_table
from agent_workflows.declarative._visit import Visit

_SKIP_FIRST, _SKIP_ALWAYS = "SkipOnFirstExecutionIfVariableHasValue", "AlwaysSkipIfVariableHasValue"


class SendActivity(Action):
    def read(self, fields: Fields) -> None:
        self.activity = fields.message("message" if fields.has("message") else "activity", ...)

    async def run(self, visit: Visit) -> None:
        await visit.say(await visit.get(self.activity))


class Question(Action):
    ports = (Port.INPUT,)

    def read(self, fields: Fields) -> None:
        fields.refuse_dialect("question", "Write 'prompt'.")
        self.variable = fields.variable("property" if fields.has("property") else "variable")
        self.prompt = fields.message("prompt", ...)
        self.entity, _ = fields.variant("entity", ENTITIES)
        self.always_prompt = fields.flag("alwaysPrompt", False)
        self.skip_mode = fields.choice("skipQuestionMode", (_SKIP_FIRST, _SKIP_ALWAYS, "AlwaysAsk"), _SKIP_FIRST)
        self.repeat_count = fields.count("repeatCount", 2)
        self.invalid_prompt = fields.message("invalidPrompt", "Invalid response")
        self.unrecognized_prompt = fields.message("unrecognizedPrompt", "Invalid response")
        self.default_value = fields.value("defaultValue")
        self.default_value_response = fields.message("defaultValueResponse")
        self.auto_send = fields.flag("autoSend", True)

    async def run(self, visit: Visit) -> Ask | None:
        is_first = not await visit.context.read_state("has_run")
        await visit.context.queue_state_update("has_run", True)
        if await visit.read(self.variable) is not None and not await visit.get(self.always_prompt):
            mode = await visit.get(self.skip_mode)
            if mode == _SKIP_ALWAYS or (mode == _SKIP_FIRST and is_first):
                return None
        return await self._ask(visit, answers=0)

    async def resume(self, visit: Visit, answer: object) -> Ask | None:
        messages = messages_of(answer)
        value = ENTITIES[self.entity or "StringPrebuiltEntity"]("".join(each.text for each in messages))
        if not messages or (value is None and self.entity is not None):
            await visit.say(await visit.get(self.invalid_prompt if messages else self.unrecognized_prompt))
            return await self._ask(visit, await visit.context.read_state("answers", default=0) + 1)
        if await visit.get(self.auto_send):
            await visit.hear(messages[-1:])
        await visit.assign(self.variable, value)
        return None

    async def _ask(self, visit: Visit, answers: int) -> Ask | None:
        if answers < await visit.get(self.repeat_count):
            await visit.context.queue_state_update("answers", answers)
            return Ask(Port.INPUT, AgentResponse(await visit.get(self.prompt)))
        await visit.assign(self.variable, await visit.get(self.default_value))
        if text := await visit.get(self.default_value_response):
            await visit.say(text)
        return None


class RequestExternalInput(Action):
    ports = (Port.INPUT,)

    def read(self, fields: Fields) -> None:
        fields.refuse_dialect("prompt", "Use a Question, or put a SendActivity before this action.")
        self.variable = fields.optional_variable("variable")

    async def run(self, visit: Visit) -> Ask:
        return Ask(Port.INPUT, AgentResponse())

    async def resume(self, visit: Visit, answer: object) -> None:
        await visit.assign(self.variable, to_table(await visit.hear(messages_of(answer))))
