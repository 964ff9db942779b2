"""Says what is wrong with a piece of middleware, where it would else fail further on."""

from typing import TypeVar

from agent_workflows._errors import ConfigurationError

T = TypeVar("T")


def one_kind(**kinds: object) -> None:
    given = [each for each in kinds.values() if each is not None]
    if len(given) != 1 or not callable(given[0]):
        raise ConfigurationError(f"Each use() takes a function as one of {', '.join(kinds)}. Call it again for more.")


def returned(value: T, kind: type, middleware: object) -> T:
    if not isinstance(value, kind):
        name = getattr(middleware, "__name__", middleware)
        raise ConfigurationError(f"The middleware {name} returned {value!r:.80}. Return the {kind.__name__}.")
    return value
