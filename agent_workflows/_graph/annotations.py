"""Reads types from functions and generic bases, whether or not annotations are postponed."""

import contextlib
import functools
import inspect
import re
import sys
import types
import typing
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NamedTuple, get_args, get_origin
from weakref import WeakKeyDictionary

from typing_extensions import Format, get_annotations

from agent_workflows._errors import ProtocolError
from agent_workflows._graph.message_types import TypeSpec, substitute


class Signature(NamedTuple):
    """A callable's positional parameters and result. An absent annotation is None; `-> None` is NoneType."""

    parameters: tuple[Any, ...]
    required: int
    result: Any
    function: Any

    def parameter(self, index: int) -> TypeSpec | None:
        """Raises `ProtocolError` if the annotation names something that cannot be found."""
        return resolve(self.parameters[index], self.function) if index < len(self.parameters) else None

    def returns(self) -> TypeSpec | None:
        if self.result is None or type(self.result) is type:
            return self.result
        result = resolve(self.result, self.function)
        return get_args(result)[-1] if get_origin(result) in (Awaitable, Coroutine) else result


# From Python 3.14 annotations are evaluated when read, and may name what exists only for a type checker.
_UNRESOLVED_AS_REFERENCES: dict[str, Any] = (
    {"annotation_format": Format.FORWARDREF} if sys.version_info >= (3, 14) else {}
)
_OTHER_SIGNATURE = frozenset({"__wrapped__", "__signature__", "_partialmethod", "__partialmethod__"})
_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_scopes: WeakKeyDictionary[Any, dict[str, Any]] = WeakKeyDictionary()


def signature_of(function: Callable[..., Any]) -> Signature:
    is_method = type(function) is types.MethodType
    plain: Any = function.__func__ if is_method else function  # type: ignore[attr-defined]
    if type(plain) is types.FunctionType and _OTHER_SIGNATURE.isdisjoint(plain.__dict__):
        return _signature_in_code(plain, is_method)
    try:
        found = inspect.signature(function, **_UNRESOLVED_AS_REFERENCES)
    except ValueError:  # some builtins have none
        return Signature((None,), 1, None, function)
    positional = [p for p in found.parameters.values() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return Signature(
        tuple(_written(parameter.annotation) for parameter in positional),
        sum(parameter.default is parameter.empty for parameter in positional),
        function if isinstance(function, type) else _written(found.return_annotation),
        underlying(function),
    )


def _signature_in_code(function: types.FunctionType, is_method: bool) -> Signature:
    """A durable session builds its workflow anew, and `inspect.signature` would be a third of that."""
    names, written = function.__code__.co_varnames[is_method : function.__code__.co_argcount], _annotations_of(function)
    return Signature(
        tuple([_written(written[name]) if name in written else None for name in names]),
        max(len(names) - len(function.__defaults__ or ()), 0),
        _written(written["return"]) if "return" in written else None,
        function,
    )


def _annotations_of(function: Any) -> dict[str, Any]:
    if sys.version_info < (3, 14) and type(function) is types.FunctionType:
        return function.__annotations__
    return get_annotations(function, format=Format.FORWARDREF)


def _written(annotation: object) -> object:
    if annotation is inspect.Signature.empty:
        return None
    return types.NoneType if annotation is None else annotation


def underlying(function: Any) -> Any:
    """The function or class whose source a callable's annotations were written in."""
    while True:
        if type(function) is types.FunctionType and "__wrapped__" not in function.__dict__:
            return function
        if isinstance(function, functools.partial):
            function = function.func
        elif isinstance(function, types.MethodType):
            function = function.__func__
        elif hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        elif isinstance(getattr(type(function), "__call__", None), types.FunctionType):  # noqa: B004
            return function if isinstance(function, type) else type(function).__call__
        else:
            return function


def is_async(function: Callable[..., Any]) -> bool:
    plain: Any = function.__func__ if type(function) is types.MethodType else function
    if type(plain) is types.FunctionType and plain.__code__.co_flags & inspect.CO_COROUTINE:
        return True
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def refuse_generator(function: Callable[..., Any], executor_id: str) -> None:
    if type(function) is types.FunctionType and not function.__code__.co_flags & _GENERATOR:
        return
    for each in (function, type(function).__call__):
        if inspect.isasyncgenfunction(each) or inspect.isgeneratorfunction(each):
            raise ProtocolError(
                f"Executor {executor_id!r} was given the generator {getattr(each, '__name__', each)}, whose body "
                "would never run. Replace each `yield` with `await context.yield_output(...)`, or return the value."
            )


def remember_class_scope(cls: type) -> None:
    """Keep what the annotations of a class's methods name: locals, nested classes and type parameters."""
    remember_scope(cls)
    own = {each.__name__: each for each in getattr(cls, "__type_params__", ())}
    own |= {name: each for name, each in vars(cls).items() if isinstance(each, type) or get_origin(each)}
    for member in vars(cls).values():
        if isinstance(member, types.FunctionType | staticmethod | classmethod):
            function = underlying(member)
            remember_scope(function)
            if own and isinstance(function, types.FunctionType):
                _scopes.setdefault(function, {}).update({name: own[name] for name in _named_by(function) & own.keys()})


def _named_by(owner: Any) -> set[str]:
    """Every word of the annotations that are strings, or that hold one as `list["Ask"]` does."""
    written = vars(owner).get("__orig_bases__", ()) if isinstance(owner, type) else _annotations_of(owner).values()
    quoted = [text for text in (repr(each) for each in written if type(each) is not type) if "'" in text]
    return set(re.findall(r"\w+", " ".join(quoted))) if quoted else set()


def remember_scope(owner: Any) -> dict[str, Any]:
    """Keep the local names that `owner`'s postponed annotations use, while the frames that hold them still exist."""
    if not isinstance(owner, type | types.FunctionType):
        return {}
    if "<locals>" not in owner.__qualname__:
        return _scopes.get(owner, {})
    if not (wanted := _named_by(owner)):
        return {}
    scope = _scopes.setdefault(owner, {})
    wanted -= scope.keys()
    frame: types.FrameType | None = sys._getframe(1)
    while frame is not None and wanted:
        if frame.f_globals.get("__name__") == owner.__module__ and owner.__qualname__.startswith(
            frame.f_code.co_qualname + "."
        ):
            scope.update({name: frame.f_locals[name] for name in wanted if name in frame.f_locals})
            wanted -= scope.keys()
        frame = frame.f_back
    return scope


def resolve(annotation: Any, owner: Any) -> Any:
    """Evaluate one annotation of a function or class. Others may name things that exist only for a type checker."""
    if annotation is None or type(annotation) is type:
        return annotation
    module = sys.modules.get(getattr(owner, "__module__", ""))
    names = getattr(owner, "__globals__", None) or getattr(module, "__dict__", {})
    local = {each.__name__: each for each in getattr(owner, "__type_params__", ())}
    if isinstance(owner, type):
        local |= {name: each for name, each in vars(owner).items() if isinstance(each, type)} | {owner.__name__: owner}
    elif isinstance(owner, types.FunctionType):
        for name, cell in zip(owner.__code__.co_freevars, owner.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):
                local[name] = cell.cell_contents
    holder = types.SimpleNamespace(__annotations__={"value": annotation})
    try:
        return typing.get_type_hints(holder, names, local | remember_scope(owner))["value"]
    except (NameError, AttributeError, TypeError, SyntaxError) as error:
        raise ProtocolError(
            f"The annotation {annotation!r} of {getattr(owner, '__qualname__', owner)} cannot be resolved: {error}. "
            "Import or define that name at run time, at module level."
        ) from None


def generic_arguments(cls: Any, base: type) -> tuple[TypeSpec | None, ...]:
    """What a class or alias supplies for each type parameter of `base`: None where it supplies nothing."""
    origin = get_origin(cls) or cls
    supplied = dict(zip(getattr(origin, "__parameters__", ()), get_args(cls), strict=False))
    if origin is base:
        found: tuple[Any, ...] = vars(base)["__parameters__"]
    else:
        parents = origin.__dict__.get("__orig_bases__", origin.__bases__)
        parent = next(p for p in parents if isinstance(c := get_origin(p) or p, type) and issubclass(c, base))
        found = tuple(resolve(each, origin) for each in generic_arguments(parent, base))
    return tuple(substitute(each, supplied) for each in found)
