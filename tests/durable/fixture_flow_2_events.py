"""The workflow of the databases in fixtures/ that hold each form of a stored event. It must stay as it is.

`python -m tests.durable.fixture_flow_2_events URL` fills an empty database.
"""

import sys

import anyio

from agent_workflows import WorkflowBuilder, WorkflowContext, bind_as_executor, bind_map, open_environment
from agent_workflows.agents import AgentResponseUpdate, ChatRole

WORDS = ["One ", "word ", "at ", "a ", "time."]
LINES = [f"line {number} " * 20 for number in range(50)]


def minutes():
    async def speak(word: str, context: WorkflowContext) -> str:
        for each in WORDS:
            await context.yield_output(AgentResponseUpdate(ChatRole.ASSISTANT, each, message_id=word))
        return word

    async def record(words: list[str], context: WorkflowContext) -> list[str]:
        await context.queue_state_update("lines", LINES + words)
        return LINES + words

    first, last = bind_map(bind_as_executor(speak, "speak"), "speakers"), bind_as_executor(record, "record")
    return WorkflowBuilder(first).with_name("minutes").add_edge(first, last).with_output_from(last).build()


async def fill(url):
    async with open_environment(url, [minutes]) as environment:
        await (await environment.run(minutes(), ["hello"], "s")).aclose()


if __name__ == "__main__":
    anyio.run(fill, sys.argv[1])
