"""Checks of your own, made of plain functions."""

import os
import sys

import anyio

from agent_workflows.agents import ChatClient
from agent_workflows.agents.openai import OpenAIChatClient
from agent_workflows.evaluation import FunctionEvaluator, LocalEvaluator


async def main(client: ChatClient) -> None:
    agent = client.as_ai_agent("You run a bicycle workshop's help desk. Answer in numbered steps.", "HelpDesk")
    evaluator = LocalEvaluator(
        FunctionEvaluator.create("helps", lambda response: "cannot help" not in response.lower()),
        FunctionEvaluator.create("has_steps", lambda response: "1." in response),
        FunctionEvaluator.create("fits_a_screen", lambda response: 20 <= len(response) <= 1500),
    )

    results = await agent.evaluate(["My chain keeps slipping.", "How do I mend a puncture?"], evaluator)

    print(f"{results.passed} of {results.total} passed")
    for item, result in zip(results.input_items, results.items, strict=True):
        print(item.query)
        for name, metric in result.metrics.items():
            print(f"  {'FAIL' if metric.interpretation.failed else 'pass'} {name}")


if __name__ == "__main__":
    model = OpenAIChatClient(os.environ.get("OPENAI_MODEL", "gpt-5.4-mini"))
    anyio.run(main, model, backend="trio" if "--trio" in sys.argv else "asyncio")
