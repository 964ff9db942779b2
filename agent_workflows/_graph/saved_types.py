"""What `WorkflowBuilder.with_types` records for the codec."""

from collections.abc import Callable
from typing import Any, NamedTuple


class SavedType(NamedTuple):
    cls: type
    encode: Callable[[Any], Any] | None
    decode: Callable[[Any], Any] | None
    old_names: tuple[str, ...]
