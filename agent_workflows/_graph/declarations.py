"""The decorators that stand for .NET's attributes."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar, overload

from agent_workflows._graph.annotations import underlying
from agent_workflows._graph.message_types import TypeSet, TypeSpec

Target = TypeVar("Target", bound=Callable[..., Any])

_MARK = "__workflow_declared__"


class Declared(NamedTuple):
    sends: tuple[TypeSpec, ...] = ()
    yields: tuple[TypeSpec, ...] = ()
    is_handler: bool = False


_NOTHING = Declared()


def declared_by(target: object) -> Declared:
    """What decorators say of a function, or of a class and its bases."""
    declared: Declared = getattr(target, _MARK, None) or getattr(underlying(target), _MARK, _NOTHING)
    if not isinstance(target, type):
        return declared
    each = [vars(base)[_MARK] for base in target.__mro__ if _MARK in vars(base)]
    if not each:
        return _NOTHING
    return Declared(sum((one.sends for one in each), ()), sum((one.yields for one in each), ()))


def is_handler(member: object) -> bool:
    return getattr(member, _MARK, Declared()).is_handler is True


def _declaring(added: Declared) -> Callable[[Target], Target]:
    TypeSet(added.sends + added.yields)

    def decorate(target: Target) -> Target:
        had = vars(target).get(_MARK, Declared())
        setattr(
            target,
            _MARK,
            Declared(added.sends + had.sends, added.yields + had.yields, added.is_handler or had.is_handler),
        )
        return target

    return decorate


def sends_message(*message_types: TypeSpec) -> Callable[[Target], Target]:
    """Declare types that an executor class, handler or function sends. Raises `ProtocolError` for a non-type."""
    return _declaring(Declared(sends=message_types))


def yields_output(*output_types: TypeSpec) -> Callable[[Target], Target]:
    """Declare types that an executor class, handler or function yields. Raises `ProtocolError` for a non-type."""
    return _declaring(Declared(yields=output_types))


@overload
def message_handler(method: Target, /) -> Target: ...


@overload
def message_handler(
    *, send: Iterable[TypeSpec] = (), yield_: Iterable[TypeSpec] = ()
) -> Callable[[Target], Target]: ...


def message_handler(method: Any = None, /, *, send: Iterable[TypeSpec] = (), yield_: Iterable[TypeSpec] = ()) -> Any:
    """Mark an async method as the handler of the type that its message parameter is annotated with."""
    decorate = _declaring(Declared(tuple(send), tuple(yield_), is_handler=True))
    return decorate if method is None else decorate(method)
