"""Tools that a model can call."""

import functools
import inspect
import re
import sys
import types
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias, TypeVar, get_args

import anyio.to_thread
from typing_extensions import Format, TypedDict, get_type_hints

from agent_workflows._errors import ConfigurationError
from agent_workflows._json_values import JsonTypeError, JsonValueError, from_json, json_schema, parameter_annotation
from agent_workflows.agents._errors import ToolArgumentsError
from agent_workflows.agents._tools.context import ToolContext

T = TypeVar("T")

_LEAVE_UNKNOWN_NAMES: dict[str, Any] = {"annotation_format": Format.FORWARDREF} if sys.version_info >= (3, 14) else {}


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

    def get_service(self, service_type: type[T]) -> T | None:
        """This tool, or one that it wraps, if it is of that type."""
        return self if isinstance(self, service_type) else None

    def as_declaration_only(self) -> AIFunctionDeclaration:
        """The same tool without its code."""
        return AIFunctionDeclaration(self.name, self.description, self.json_schema)


class DelegatingAIFunction(AIFunction):
    """Forwards everything to `inner_function`, its need for approval too. A subclass overrides `invoke_core`."""

    def __init__(self, inner_function: AIFunction | Callable[..., object]) -> None:
        inner = inner_function if isinstance(inner_function, AIFunction) else AIFunctionFactory.create(inner_function)
        super().__init__(inner.name, inner.description, inner.json_schema)
        self.inner_function = inner

    def get_service(self, service_type: type[T]) -> T | None:
        return self if isinstance(self, service_type) else self.inner_function.get_service(service_type)

    def validate(self, arguments: Mapping[str, Any]) -> None:
        self.inner_function.validate(arguments)

    async def invoke(self, arguments: Mapping[str, Any] | None = None) -> object:
        return await self.invoke_core(dict(arguments or {}))

    async def invoke_core(self, arguments: dict[str, Any]) -> object:
        """Do the work of `invoke`. By default the inner function does."""
        return await self.inner_function.invoke(arguments)


class ApprovalRequiredAIFunction(DelegatingAIFunction):
    """A tool whose every call waits for a `ToolApprovalResponseContent`."""

    def __init__(self, function: AIFunction | Callable[..., object]) -> None:
        super().__init__(function)


class CallersDeclaration(AIFunctionDeclaration):
    """A tool that a remote caller brings. It gives way to any other tool of its name."""


class AIFunctionFactory:
    """Makes tools."""

    @staticmethod
    def create(function: Callable[..., object], name: str | None = None, description: str | None = None) -> AIFunction:
        """Make a tool of a plain or async function. A plain one runs in a thread.

        The docstring describes the tool, and `Annotated[T, "text"]` a parameter. The descriptions and constraints
        of pydantic, `annotated_types` and msgspec are in the schema, and are checked before the function runs.

        Raises:
            ConfigurationError: the name is not valid, or a parameter has no JSON form or a misplaced constraint.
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
            fields = {}
            for parameter in inspect.signature(function, **_LEAVE_UNKNOWN_NAMES).parameters.values():
                if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                    raise JsonTypeError(f"a model names each argument, so it cannot fill {str(parameter)!r}.")
                if parameter.name in fixed:
                    continue
                hint = _evaluate(parameter, target)
                if hint is ToolContext or ToolContext in get_args(hint):
                    self._context_parameters.append(parameter.name)
                else:
                    fields[parameter.name] = parameter_annotation(hint, parameter.default)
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
        if inspect.isasyncgen(result):
            return [item async for item in result]
        if inspect.isgenerator(result):
            return await anyio.to_thread.run_sync(list, result)
        return await result if inspect.isawaitable(result) else result


def _evaluate(parameter: inspect.Parameter, function: Any) -> Any:
    """One annotation alone, as the function's others may name what exists only for a type checker."""
    if parameter.annotation is parameter.empty:
        return Any
    if not inspect.isroutine(function):
        function = function.__init__ if isinstance(function, type) else function.__call__  # type: ignore[misc]
    source = inspect.unwrap(function)
    holder = types.SimpleNamespace(__annotations__={"value": parameter.annotation})
    type_parameters = {each.__name__: each for each in getattr(source, "__type_params__", ())}
    return get_type_hints(holder, getattr(source, "__globals__", {}), type_parameters, include_extras=True)["value"]


Tools: TypeAlias = Iterable[AITool | Callable[..., object]] | None


def as_tools(tools: Tools) -> tuple[AITool, ...]:
    if not isinstance(tools, Iterable | None):
        raise ConfigurationError(f"tools is a {type(tools).__name__}. Put even one tool in a list.")
    result: dict[str, AITool] = {}
    for item in tools or ():
        tool = item if isinstance(item, AITool) else AIFunctionFactory.create(item)
        if isinstance(result.get(tool.name), CallersDeclaration):
            result[tool.name] = tool
        if result.setdefault(tool.name, tool) is not tool and not isinstance(tool, CallersDeclaration):
            raise ConfigurationError(f"Two tools are named {tool.name!r}. Give one of them another name.")
    return tuple(result.values())
