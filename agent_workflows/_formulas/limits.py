"""How much a formula may ask for."""

import attrs

from agent_workflows._formulas.errors import FormulaLimitError

CHARACTERS_PER_STEP = 64


@attrs.frozen(kw_only=True)
class Limits:
    """The most that one formula, or one value, may have."""

    length: int = 10_000
    """Characters of source."""
    call_depth: int = 20
    """Function calls inside one another."""
    nesting: int = 50
    """Levels of syntax, and of a value, in which a table and its rows are two."""
    rows: int = 100_000
    """Rows of one table."""
    text: int = 16_000_000
    """Characters of one text."""
    work: int = 2_000_000
    """Steps of one evaluation. A step is about one operator applied to one row."""


DEFAULT_LIMITS = Limits()


class Budget:
    """The work that is left. Spend before doing the work, so that too much is refused at once."""

    __slots__ = ("limits", "steps_left")

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.steps_left = limits.work

    def spend(self, steps: int) -> None:
        self.steps_left -= steps
        if self.steps_left < 0:
            raise FormulaLimitError(f"Too much work, or too large a value: the limit is {self.limits.work:,} steps.")

    def allow_rows(self, count: int) -> None:
        if count > self.limits.rows:
            raise FormulaLimitError(f"A table may have at most {self.limits.rows:,} rows.")
        self.spend(count)

    def allow_text(self, length: int) -> None:
        if length > self.limits.text:
            raise FormulaLimitError(f"A text may have at most {self.limits.text:,} characters.")
        self.spend(length // CHARACTERS_PER_STEP)

    def allow_depth(self, depth: int) -> None:
        if depth > self.limits.nesting:
            raise FormulaLimitError(f"Records and tables may be nested at most {self.limits.nesting} deep.")
