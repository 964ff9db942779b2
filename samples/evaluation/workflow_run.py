"""Evaluates a workflow's run as a whole, and each of its agents."""

import os
import sys

import anyio

from agent_workflows import InProcessExecution, WorkflowBuilder
from agent_workflows.agents import ChatClient, ChatMessage, ChatRole
from agent_workflows.agents.openai import OpenAIChatClient
from agent_workflows.evaluation import EvalChecks, FunctionEvaluator, LocalEvaluator


async def main(client: ChatClient) -> None:
    cook = client.as_ai_agent("Write a short menu for the meal.", "cook")
    shopper = client.as_ai_agent("Write the shopping list for the menu.", "shopper")
    workflow = WorkflowBuilder(cook).add_edge(cook, shopper).build()
    evaluator = LocalEvaluator(
        FunctionEvaluator.create("says_something", lambda response: len(response.strip()) > 5),
        EvalChecks.keyword_check("menu", "soup"),
    )

    async with await InProcessExecution.run(workflow, ChatMessage(ChatRole.USER, "Lunch for four, with soup.")) as run:
        results = await run.evaluate(evaluator)

    print(f"The run: {results.passed} of {results.total} passed")
    for agent_id, turns in results.sub_results.items():
        print(f"{agent_id}: {turns.passed} of {turns.total} passed")
        for turn in turns.items:
            for name, metric in turn.metrics.items():
                print(f"  {'FAIL' if metric.interpretation.failed else 'pass'} {name}")


if __name__ == "__main__":
    model = OpenAIChatClient(os.environ.get("OPENAI_MODEL", "gpt-5.4-mini"))
    anyio.run(main, model, backend="trio" if "--trio" in sys.argv else "asyncio")
