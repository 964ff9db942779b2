"""The functions, by family. Importing a family enters its functions in `FUNCTIONS`."""

from agent_workflows._formulas.functions import (
    aggregates,
    arithmetic,
    casts,
    columns,
    dates,
    logic,
    messages,
    patterns,
    sorting,
    tables,
    text,
)
from agent_workflows._formulas.functions.calls import FUNCTIONS

__all__ = [
    "FUNCTIONS",
    "aggregates",
    "arithmetic",
    "casts",
    "columns",
    "dates",
    "logic",
    "messages",
    "patterns",
    "sorting",
    "tables",
    "text",
]
