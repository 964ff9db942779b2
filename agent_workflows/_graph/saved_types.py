"""What `WorkflowBuilder.with_types` records for the codec."""

from collections.abc import Callable
from typing import Any, NamedTuple

# From the fields that were saved to those that the class has now.
Upgrade = Callable[[dict[str, Any]], dict[str, Any]]


class SavedType(NamedTuple):
    cls: type
    encode: Callable[[Any], Any] | None
    decode: Callable[[Any], Any] | None
    old_names: tuple[str, ...]
    upgrade: Upgrade | None = None
