"""What a declarative workflow is given beside its file."""

from collections.abc import Mapping

import attrs

from agent_workflows import ConfigurationError, SecretString
from agent_workflows.declarative._http import HttpRequestHandler
from agent_workflows.declarative._mcp import McpToolHandler
from agent_workflows.declarative._provider import ResponseAgentProvider


@attrs.define
class DeclarativeWorkflowOptions:
    """The agents, handlers and settings of a declarative workflow.

    Without `agent_provider`, conversations are kept in the workflow's state and there are no agents. `configuration`
    is what formulas read as `Env`; only a header may read a `SecretString`. `conversation_id` names an existing
    conversation to use as the main one.

    Raises:
        ConfigurationError: an option is of the wrong type.
    """

    agent_provider: ResponseAgentProvider | None = None
    mcp_tool_handler: McpToolHandler | None = attrs.field(default=None, kw_only=True)
    http_request_handler: HttpRequestHandler | None = attrs.field(default=None, kw_only=True)
    configuration: Mapping[str, str | SecretString] | None = attrs.field(default=None, kw_only=True, repr=False)
    conversation_id: str | None = attrs.field(default=None, kw_only=True)
    maximum_call_depth: int | None = attrs.field(default=None, kw_only=True)
    maximum_expression_length: int | None = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if self.agent_provider is not None and not hasattr(self.agent_provider, "invoke_agent"):
            raise ConfigurationError(
                f"A {type(self.agent_provider).__name__} is not a ResponseAgentProvider. "
                'Pass LocalAgentProvider({"Name": agent}).'
            )
        if not isinstance(self.configuration, Mapping | None):
            raise ConfigurationError("configuration must be a mapping of names to text.")
        for name in ("maximum_call_depth", "maximum_expression_length"):
            if (limit := getattr(self, name)) is not None and (not isinstance(limit, int) or limit < 1):
                raise ConfigurationError(f"{name} must be a whole number above 0, not {limit!r}.")
