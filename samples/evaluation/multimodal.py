"""Evaluates conversations that are already there, one of them with an image. It needs no model."""

import sys

import anyio

from agent_workflows.agents import ChatMessage, ChatRole, TextContent, UriContent
from agent_workflows.evaluation import EvalChecks, EvalItem, LocalEvaluator


async def main() -> None:
    photo = UriContent("https://example.com/harbour.png", "image/png")
    with_image = EvalItem(
        conversation=[
            ChatMessage(ChatRole.USER, [TextContent("What is in this photo?"), photo]),
            ChatMessage(ChatRole.ASSISTANT, "Fishing boats in a harbour."),
        ]
    )
    without = EvalItem(query="What is a harbour?", response="Sheltered water where boats moor.")

    results = await LocalEvaluator(EvalChecks.has_image_content(), EvalChecks.non_empty()).evaluate(
        [with_image, without]
    )

    print(f"{results.passed} of {results.total} passed")
    print(f"Images: {with_image.has_image_content}, {without.has_image_content}")
    for item, result in zip(results.input_items, results.items, strict=True):
        print(item.query)
        for name, metric in result.metrics.items():
            print(f"  {'FAIL' if metric.interpretation.failed else 'pass'} {name}")


if __name__ == "__main__":
    anyio.run(main, backend="trio" if "--trio" in sys.argv else "asyncio")
