"""Checks that pass or fail one item."""

import enum
import inspect
import numbers
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeAlias

import attrs

from agent_workflows import ConfigurationError
from agent_workflows.agents import FunctionCallContent, ToolArgumentsError
from agent_workflows.evaluation._items import EvalItem, ExpectedToolCall


@attrs.frozen
class EvalCheckResult:
    """A check's verdict. `check_name` names its metric."""

    passed: bool
    reason: str
    check_name: str | None = None


EvalCheck: TypeAlias = Callable[[EvalItem], EvalCheckResult | Awaitable[EvalCheckResult]]


class ToolCalledMode(enum.Enum):
    """Whether every tool that is named must be called, or one is enough."""

    ALL = "all"
    ANY = "any"


class FunctionEvaluator:
    """Makes checks of functions."""

    @staticmethod
    def create(name: str, check: Callable[..., object]) -> EvalCheck:
        """Make a check of a plain or async function that returns a `bool` or an `EvalCheckResult`.

        It is passed the response's text; that and the expected output, if it requires two arguments; or the
        `EvalItem`, if its parameter is annotated so.

        Raises:
            ConfigurationError: the function takes none of these. The check raises it for a score or a text.
        """
        arguments_for = _arguments_for(name, check)

        def verdict(result: object) -> EvalCheckResult:
            if isinstance(result, EvalCheckResult):
                return attrs.evolve(result, check_name=result.check_name or name)
            # A score of 1 in 5, "no" and (False, "why") would pass.
            if isinstance(result, numbers.Number | str | tuple | dict) and not isinstance(result, bool):
                raise ConfigurationError(
                    f"Check {name!r} returned {result!r:.80}. Return a bool or an EvalCheckResult."
                )
            return EvalCheckResult(bool(result), "Passed." if result else "Failed.", name)

        async def awaited(result: Awaitable[object]) -> EvalCheckResult:
            return verdict(await result)

        def run(item: EvalItem) -> EvalCheckResult | Awaitable[EvalCheckResult]:
            result = check(*arguments_for(item))
            return awaited(result) if inspect.isawaitable(result) else verdict(result)

        return run


def _arguments_for(name: str, check: Callable[..., object]) -> Callable[[EvalItem], tuple[object, ...]]:
    parameters = inspect.signature(check).parameters.values()
    positional = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    required = sum(each.default is each.empty for each in positional)
    if not positional or required > 2:
        raise ConfigurationError(f"Check {name!r} must take a response, it and the expected output, or an EvalItem.")
    annotation = positional[0].annotation
    if annotation is EvalItem or (isinstance(annotation, str) and annotation.strip("'\"").endswith("EvalItem")):
        return lambda item: (item,)
    if required == 2:
        return lambda item: (item.response, item.expected_output)
    return lambda item: (item.response,)


class EvalChecks:
    """Checks that come ready. Each one's metric has its name."""

    @staticmethod
    def keyword_check(*keywords: str | Iterable[str], case_sensitive: bool = False) -> EvalCheck:
        """The response holds every keyword. Raises `ConfigurationError` if there is none."""
        wanted = _names(keywords, "keyword_check")

        def check(item: EvalItem) -> EvalCheckResult:
            missing = [keyword for keyword in wanted if not _contains(item.response, keyword, case_sensitive)]
            reason = f"The response lacks {', '.join(missing)}." if missing else "The response has every keyword."
            return EvalCheckResult(not missing, reason, "keyword_check")

        return check

    @staticmethod
    def non_empty(min_length: int = 1) -> EvalCheck:
        """The response has at least `min_length` characters, without white space at its ends."""

        def check(item: EvalItem) -> EvalCheckResult:
            length = len(item.response.strip())
            return EvalCheckResult(length >= min_length, f"Its length is {length}; {min_length} will do.", "non_empty")

        return check

    @staticmethod
    def contains_expected(case_sensitive: bool = False) -> EvalCheck:
        """The response holds the expected output. An item without one fails."""

        def check(item: EvalItem) -> EvalCheckResult:
            if not item.expected_output:
                return EvalCheckResult(False, "The item has no expected output.", "contains_expected")
            found = _contains(item.response, item.expected_output, case_sensitive)
            reason = f"The response {'has' if found else 'lacks'} {item.expected_output!r}."
            return EvalCheckResult(found, reason, "contains_expected")

        return check

    @staticmethod
    def tool_called_check(*tool_names: str | Iterable[str], mode: ToolCalledMode = ToolCalledMode.ALL) -> EvalCheck:
        """The model asked for these tools. Raises `ConfigurationError` if none is named."""
        wanted = _names(tool_names, "tool_called_check")

        def check(item: EvalItem) -> EvalCheckResult:
            missing = [name for name in wanted if not _calls_to(name, item)]
            passed = len(missing) < len(wanted) if mode is ToolCalledMode.ANY else not missing
            reason = f"There is no call to {', '.join(missing)}." if missing else "Every tool was called."
            return EvalCheckResult(passed, reason, "tool_called_check")

        return check

    @staticmethod
    def tool_call_args_match() -> EvalCheck:
        """Each of the item's expected calls was made, with at least its arguments. An item without any passes."""

        def check(item: EvalItem) -> EvalCheckResult:
            missing = [
                f"{expected.name}({dict(expected.arguments or {})})"
                for expected in item.expected_tool_calls
                if not any(_fits(call, expected) for call in _calls_to(expected.name, item))
            ]
            reason = f"No call fits {', '.join(missing)}." if missing else "Every expected call was made."
            return EvalCheckResult(not missing, reason, "tool_call_args_match")

        return check

    @staticmethod
    def has_image_content() -> EvalCheck:
        """The conversation holds an image."""

        def check(item: EvalItem) -> EvalCheckResult:
            found = item.has_image_content
            return EvalCheckResult(found, f"The conversation has {'an' if found else 'no'} image.", "has_image_content")

        return check


def _names(items: Iterable[str | Iterable[str]], check_name: str) -> list[str]:
    names = [name for item in items for name in ([item] if isinstance(item, str) else item)]
    if not names:
        raise ConfigurationError(f"{check_name} was given nothing to look for, so it could not fail.")
    return names


def _contains(text: str, part: str, case_sensitive: bool) -> bool:
    return part in text if case_sensitive else part.casefold() in text.casefold()


def _calls_to(name: str, item: EvalItem) -> list[FunctionCallContent]:
    contents = (content for message in item.conversation for content in message.contents)
    return [c for c in contents if isinstance(c, FunctionCallContent) and c.name.casefold() == name.casefold()]


def _fits(call: FunctionCallContent, expected: ExpectedToolCall) -> bool:
    wanted = FunctionCallContent("", expected.name, expected.arguments).arguments  # As JSON, like the model's.
    try:
        given = call.arguments
    except ToolArgumentsError:
        return not wanted
    return all(name in given and _same(given[name], value) for name, value in wanted.items())


def _same(given: Any, wanted: Any) -> bool:
    return bool(given == wanted) and isinstance(given, bool) == isinstance(wanted, bool)
