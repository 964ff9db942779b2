"""Three agents on three models, in a sequence that is itself used as an agent.

Put WRITER_, CHECKER_ or EDITOR_ before an OPENAI_ variable to give that agent a model or a service of its own.
With --search the checker is on the Responses API, and searches the web.
"""

import sys

import anyio
from endpoint import chat_client

from agent_workflows.agents import (
    AgentWorkflowBuilder,
    ChatClient,
    ChatClientAgent,
    ErrorContent,
    HostedWebSearchTool,
    as_ai_agent,
)


async def main(writing: ChatClient, checking: ChatClient, editing: ChatClient, search: bool = False) -> None:
    writer = ChatClientAgent(
        writing,
        instructions="Write a short article on the user's topic. Slip in one claim that is plainly false.",
        name="writer",
        description="Drafts an article.",
    )
    checker = ChatClientAgent(
        checking,
        instructions="List the article's claims. Mark each as true, false or unknown, with a reason.",
        name="checker",
        description="Checks claims.",
        tools=[HostedWebSearchTool()] if search else [],
    )
    editor = ChatClientAgent(
        editing,
        instructions="Cut the article down to one paragraph of the claims marked true. Write only that paragraph.",
        name="editor",
        description="Writes the final text.",
    )
    agent = as_ai_agent(AgentWorkflowBuilder.build_sequential(writer, checker, editor), include_exception_details=True)

    author = None
    async with agent.run_streaming("Lighthouses are still useful.") as updates:
        async for update in updates:
            for content in update.contents:
                if isinstance(content, ErrorContent):
                    sys.exit(f"The run failed: {content.message}")
            # Every event of the workflow gives an update, and most of them have no text.
            if not update.text:
                continue
            if update.author_name != author:
                author = update.author_name
                print(f"\n{author}: ", end="")
            print(update.text, end="", flush=True)
    print()


if __name__ == "__main__":
    search = "--search" in sys.argv
    clients = chat_client("WRITER_"), chat_client("CHECKER_", responses=search), chat_client("EDITOR_")
    anyio.run(main, *clients, search, backend="trio" if "--trio" in sys.argv else "asyncio")
