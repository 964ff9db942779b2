"""Compares an agent's answers with the ones that are expected."""

import os
import sys

import anyio

from agent_workflows.agents import ChatClient
from agent_workflows.agents.openai import OpenAIChatClient
from agent_workflows.evaluation import EvalChecks, LocalEvaluator


async def main(client: ChatClient) -> None:
    agent = client.as_ai_agent("Convert units. Answer with the number, in digits.", "Converter")
    evaluator = LocalEvaluator(EvalChecks.contains_expected(), EvalChecks.non_empty())
    queries = ["How many minutes are in 3 hours?", "How many days are in 6 weeks?"]

    results = await agent.evaluate(queries, evaluator, expected_output=["180", "42"])

    print(f"{results.provider_name}: {results.passed} of {results.total} passed, all: {results.all_passed}")
    for item, result in zip(results.input_items, results.items, strict=True):
        print(item.query)
        for name, metric in result.metrics.items():
            print(f"  {'FAIL' if metric.interpretation.failed else 'pass'} {name}: {metric.interpretation.reason}")


if __name__ == "__main__":
    model = OpenAIChatClient(os.environ.get("OPENAI_MODEL", "gpt-5.4-mini"))
    anyio.run(main, model, backend="trio" if "--trio" in sys.argv else "asyncio")
