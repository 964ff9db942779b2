"""Tools that the model's service runs."""

from agent_workflows.agents._tools.functions import AITool


class HostedWebSearchTool(AITool):
    """Lets the service search the web while it answers. `OpenAIResponsesChatClient` can offer it."""

    def __init__(self) -> None:
        super().__init__("web_search")
