"""Tools that a model can call."""

import functools
import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NotRequired, TypeAlias, get_args

import anyio.to_thread
from typing_extensions import TypedDict, get_type_hints

from agent_workflows._errors import ConfigurationError
from agent_workflows._json_values import JsonTypeError, JsonValueError, from_json, json_schema
from agent_workflows.agents._errors import ToolArgumentsError
from agent_workflows.agents._tools.context import ToolContext


class AITool:
    """The base of what a model can be offered.

    Raises:
        ConfigurationError: the name is not one that services accept.
    """

    def __init__(self, name: str, description: str | None = None) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
            raise ConfigurationError(f"{name!r} cannot name a tool. Give a name of 1 to 64 letters, digits, _ or -.")
        self.name = name
        self.description = description or ""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


class AIFunctionDeclaration(AITool):
    """A tool with no code. A call to it ends the run and is left for the caller, who may send its result next."""

    def __init__(self, name: str, description: str | None = None, json_schema: Mapping[str, Any] | None = None) -> None:
        super().__init__(name, description)
        self.json_schema = dict(json_schema or {"type": "object", "properties": {}})


class AIFunction(AIFunctionDeclaration, ABC):
    """A tool that the agent runs. `AIFunctionFactory.create` makes one from a function."""

    def validate(self, arguments: Mapping[str, Any]) -> None:
        """Raise `ToolArgumentsError` if `invoke` would refuse these arguments. Runs before approval is asked."""

    @abstractmethod
    async def invoke(self, arguments: Mapping[str, Any] | None = None) -> object:
        """Run with JSON arguments. Raises `ToolArgumentsError`, or what the tool raises."""

    def as_declaration_only(self) -> AIFunctionDeclaration:
        """The same tool without its code."""
        return AIFunctionDeclaration(self.name, self.description, self.json_schema)


class ApprovalRequiredAIFunction(AIFunction):
    """A tool whose every call waits for a `ToolApprovalResponseContent`."""

    def __init__(self, function: AIFunction | Callable[..., object]) -> None:
        self._inner = function if isinstance(function, AIFunction) else AIFunctionFactory.create(function)
        super().__init__(self._inner.name, self._inner.description, self._inner.json_schema)

    def validate(self, arguments: Mapping[str, Any]) -> None:
        self._inner.validate(arguments)

    async def invoke(self, arguments: Mapping[str, Any] | None = None) -> object:
        return await self._inner.invoke(arguments)


class AIFunctionFactory:
    """Makes tools."""

    @staticmethod
    def create(function: Callable[..., object], name: str | None = None, description: str | None = None) -> AIFunction:
        """Make a tool of a plain or async function. A plain one runs in a thread.

        The docstring describes the tool, and `Annotated[T, "text"]` a parameter.

        Raises:
            ConfigurationError: the name is not valid, or a parameter has no JSON form.
        """
        return _PythonFunction(function, name, description)

    @staticmethod
    def create_declaration(
        name: str, description: str | None = None, json_schema: Mapping[str, Any] | None = None
    ) -> AIFunctionDeclaration:
        """Make a tool with no code. Raises `ConfigurationError` if the name is not valid."""
        return AIFunctionDeclaration(name, description, json_schema)


class _PythonFunction(AIFunction):
    def __init__(self, function: Callable[..., object], name: str | None, description: str | None) -> None:
        if not callable(function):
            raise ConfigurationError(f"A {type(function).__name__} is not a tool. Pass a function or an AITool.")
        target: Any = function
        fixed: set[str] = set()
        while isinstance(target, functools.partial):
            fixed.update(target.keywords)  # The model must not override what the application bound.
            target = target.func
        name = name or getattr(target, "__name__", type(target).__name__)
        self._function = function
        self._context_parameters: list[str] = []
        try:
            hints = get_type_hints(target if inspect.isroutine(target) else target.__call__, include_extras=True)
            fields = {}
            for parameter in inspect.signature(function).parameters.values():
                hint = hints.get(parameter.name, Any)
                if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                    raise JsonTypeError(f"a model names each argument, so it cannot fill {str(parameter)!r}.")
                if parameter.name in fixed:
                    continue
                if hint is ToolContext or ToolContext in get_args(hint):
                    self._context_parameters.append(parameter.name)
                else:
                    fields[parameter.name] = hint if parameter.default is parameter.empty else NotRequired[hint]
            self._arguments_type = TypedDict("Arguments", fields)  # type: ignore[misc]
            schema = json_schema(self._arguments_type)
        except (JsonTypeError, NameError) as error:
            raise ConfigurationError(f"{name!r} cannot be a tool: {error}") from error
        super().__init__(name, inspect.getdoc(target) if description is None else description, schema)

    def _bind(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return dict(from_json(self._arguments_type, arguments))
        except JsonValueError as error:
            raise ToolArgumentsError(f"Invalid arguments for {self.name!r}: {error}.") from error

    def validate(self, arguments: Mapping[str, Any]) -> None:
        self._bind(arguments)

    async def invoke(self, arguments: Mapping[str, Any] | None = None) -> object:
        values = self._bind(arguments or {}) | dict.fromkeys(self._context_parameters, ToolContext.current())
        call = functools.partial(self._function, **values)
        result = call() if inspect.iscoroutinefunction(self._function) else await anyio.to_thread.run_sync(call)
        return await result if inspect.isawaitable(result) else result


Tools: TypeAlias = Iterable[AITool | Callable[..., object]] | None


def as_tools(tools: Tools) -> tuple[AITool, ...]:
    if not isinstance(tools, Iterable | None):
        raise ConfigurationError(f"tools is a {type(tools).__name__}. Put even one tool in a list.")
    result: dict[str, AITool] = {}
    for item in tools or ():
        tool = item if isinstance(item, AITool) else AIFunctionFactory.create(item)
        if result.setdefault(tool.name, tool) is not tool:
            raise ConfigurationError(f"Two tools are named {tool.name!r}. Give one of them another name.")
    return tuple(result.values())
