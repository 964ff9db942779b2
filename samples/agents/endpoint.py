"""Finds the model that the samples talk to."""

import os
import sys

from agent_workflows import ConfigurationError
from agent_workflows.agents import ChatClient


def chat_client(prefix: str = "", *, responses: bool = False) -> ChatClient:
    """The model that the OPENAI_ variables name. Those with `prefix` before them come first. Exits if there is none."""
    model = os.environ.get(f"{prefix}OPENAI_MODEL") or os.environ.get("OPENAI_MODEL")
    # A URL and a key are taken as a pair, so that one service never sees another's key.
    if not os.environ.get(f"{prefix}OPENAI_BASE_URL") and not os.environ.get(f"{prefix}OPENAI_API_KEY"):
        prefix = ""
    base_url, api_key = os.environ.get(f"{prefix}OPENAI_BASE_URL"), os.environ.get(f"{prefix}OPENAI_API_KEY", "")
    if not model or not (base_url or api_key):
        sys.exit(
            "This sample needs a model. Set OPENAI_MODEL to its name, "
            "and OPENAI_API_KEY for OpenAI or OPENAI_BASE_URL for a compatible server."
        )
    try:
        from agent_workflows.agents.openai import OpenAIChatClient, OpenAIResponsesChatClient

        kind = OpenAIResponsesChatClient if responses else OpenAIChatClient
        return kind(model, base_url=base_url or "https://api.openai.com/v1", api_key=api_key)
    except (ConfigurationError, ImportError) as error:
        sys.exit(str(error))
