"""The agents, functions and handlers that the files here use."""

import os
import sys
from pathlib import Path
from urllib.parse import urlsplit

from agent_workflows import SecretString, Workflow
from agent_workflows.agents import AIFunctionFactory, ApprovalRequiredAIFunction, ChatClient
from agent_workflows.declarative import (
    DeclarativeModelError,
    DeclarativeWorkflowBuilder,
    DeclarativeWorkflowOptions,
    DefaultHttpRequestHandler,
    DefaultMcpToolHandler,
    LocalAgentProvider,
)

INSTRUCTIONS = {
    "Sorter": "Group the user's changes into new features and fixes.",
    "Writer": "Write release notes from the grouped changes.",
    "Editor": "Cut the release notes to five lines.",
    "Guesser": "Guess the answer to the riddle, in one sentence. Never repeat a guess.",
    "Judge": "If the last guess solves the riddle, begin with 'Solved'. Otherwise give a hint.",
    "Receptionist": "Find out what is broken, and where. Answer only with JSON: "
    '{"question": text or null, "room": text or null, "fault": text or null, "urgent": true or false}.',
    "Dispatcher": "Write a one-line job for a repairer, about {{fault}} in {{room}}.",
    "Manager": 'Choose what an expert must still find out. Answer only with JSON: {"done": true or false, '
    '"expert": a name, "task": text}.',
    "Navigator": "Suggest a route, in one sentence.",
    "Treasurer": "Estimate the cost, in one sentence.",
    "Explainer": "Explain the data in the conversation in plain words.",
}


def shelf_of(title: str) -> str:
    """Say where a book stands."""
    return f"Shelf {title[:1].upper()}"


def reserve(title: str) -> str:
    """Hold a book for the reader."""
    return f"{title} is held for a week."


def refund(order: str) -> str:
    return f"Order {order} is refunded."


def options(client: ChatClient | None) -> DeclarativeWorkflowOptions:
    agents = {}
    if client is not None:
        agents = {name: client.as_ai_agent(instructions, name) for name, instructions in INSTRUCTIONS.items()}
        tools = [AIFunctionFactory.create(shelf_of), ApprovalRequiredAIFunction(reserve)]
        agents["Librarian"] = client.as_ai_agent("Help readers to find and reserve books.", "Librarian", tools=tools)
    urls = {name: os.environ[name] for name in ("PARCEL_URL", "HANDBOOK_URL") if name in os.environ}
    hosts = [urlsplit(url).netloc for url in urls.values()]
    return DeclarativeWorkflowOptions(
        LocalAgentProvider(agents, functions=[refund]),
        http_request_handler=DefaultHttpRequestHandler(hosts),
        mcp_tool_handler=DefaultMcpToolHandler(hosts),
        configuration={**urls, "PARCEL_KEY": SecretString(os.environ.get("PARCEL_KEY", ""))},
    )


def build(file: str | Path) -> Workflow:
    """With the model that the OPENAI_ variables name. Exits if the file has a mistake, or needs a model."""
    client = None
    if model := os.environ.get("OPENAI_MODEL"):
        from agent_workflows.agents.openai import OpenAIChatClient

        client = OpenAIChatClient(model, base_url=os.environ.get("OPENAI_BASE_URL"))
    try:
        return DeclarativeWorkflowBuilder.build(str, file, options(client))
    except DeclarativeModelError as error:
        sys.exit(
            f"{error}" if client else f"{error}\nFor agents, set OPENAI_MODEL and OPENAI_API_KEY or OPENAI_BASE_URL."
        )


def library() -> Workflow:
    """A factory for the command line: `agent-workflows serve cast.py:library`."""
    return build(Path(__file__).with_name("library.yaml"))
