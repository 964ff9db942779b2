"""An agent as another agent's tool."""

import re
from typing import Annotated

from agent_workflows.agents._agent.base import AIAgent
from agent_workflows.agents._agent.session import AgentSession
from agent_workflows.agents._errors import AgentError
from agent_workflows.agents._messages.contents import ErrorContent, FunctionCallContent
from agent_workflows.agents._messages.questions import open_questions
from agent_workflows.agents._tools.functions import AIFunction, AIFunctionFactory


def agent_as_function(
    agent: AIAgent, name: str | None, description: str | None, session: AgentSession | None
) -> AIFunction:
    async def ask(query: Annotated[str, "What to ask or tell the agent"]) -> str:
        response = await agent.run(query, session)
        for question in open_questions(response.messages):
            call = question if isinstance(question, FunctionCallContent) else question.tool_call
            awaited = "a result" if question is call else "approval"
            raise AgentError(
                f"{agent!r} awaits {awaited} for {call.name!r}, which nobody can give to an agent that is a tool. "
                "Put the approval on this tool, or use a handoff."
            )
        for content in (content for message in response.messages for content in message.contents):
            if isinstance(content, ErrorContent):
                raise AgentError(f"{agent!r} failed: {content.message}")
        return response.text

    name = name or re.sub(r"[^0-9A-Za-z]+", "_", agent.name or agent.id or "agent")
    return AIFunctionFactory.create(ask, name, description or agent.description or "Ask an agent, and get its reply.")
