"""Attributes as a person types them, to find sessions by."""

import contextlib
from collections.abc import Iterable
from typing import Any

from agent_workflows import ConfigurationError
from agent_workflows._json_values import JsonValueError, parse_json
from agent_workflows.durable import DurableExecutionEnvironment


async def read_attributes(
    environment: DurableExecutionEnvironment, pairs: Iterable[str], all_owners: bool
) -> dict[str, Any]:
    """Each pair is `name=value`. `customer=1042` means the number if any session has that, and otherwise the text.

    A value in double quotes is always text.
    """
    attributes: dict[str, Any] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not (name and equals) or name in attributes:
            raise ConfigurationError(f"Write each attribute once, as name=value, not {pair!r}.")
        value = _scalar_in(text)
        if not isinstance(value, str):
            found = await environment.list_sessions(all_owners=all_owners, attributes={name: value}, limit=1)
            value = value if found else text
        attributes[name] = value
    return attributes


def _scalar_in(text: str) -> Any:
    with contextlib.suppress(JsonValueError):
        value = parse_json(text)
        if isinstance(value, str) or (isinstance(value, int | float) and -(2**63) <= value < 2**63):
            return value
    return text
