"""Compiled pieces of a formula, the state that they run in, and how one is made to give another type."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import reduce
from typing import TypeAlias

import attrs

from agent_workflows._formulas.conversions import CONVERSIONS, INSTEAD_OF_BLANK, mismatch
from agent_workflows._formulas.enumerations import ENUMERATIONS
from agent_workflows._formulas.errors import FormulaRunError, FormulaTypeError, unknown
from agent_workflows._formulas.limits import CHARACTERS_PER_STEP, Budget, Limits
from agent_workflows._formulas.types import (
    BLANK,
    CONTAINER_KINDS,
    DATE,
    DYNAMIC,
    MOMENTS,
    NUMBER,
    SPECIMENS,
    TEXT,
    UNKNOWN,
    Record,
    Table,
    Type,
    Value,
    container,
)
from agent_workflows._formulas.values import table_of

Variables: TypeAlias = Mapping[str, Mapping[str, Value]]

_STEPS_AN_ERROR = 20


class Run(Budget):
    """One evaluation."""

    __slots__ = ("rows", "seconds_matching", "variables")

    def __init__(self, variables: Variables, limits: Limits) -> None:
        self.limits = limits
        self.steps_left = limits.work
        self.variables = variables
        self.rows: dict[int, Value] = {}
        """The present row of each enclosing `Filter`, `With` and the like, by how deep it is."""
        self.seconds_matching = 0.0

    def read(self, record: Record, name: str) -> Value:
        """A field. Reading a text pays for one pass over it, whatever is then done with it."""
        try:
            value = record[name]
        except KeyError:
            raise FormulaTypeError(unknown("field", name, record)) from None
        if type(value) is str:
            if len(value) >= CHARACTERS_PER_STEP:
                self.spend(len(value) // CHARACTERS_PER_STEP)
        elif type(value) is FormulaRunError:
            raise value.with_traceback(None)
        return value

    def column(self, table: Table) -> list[Value]:
        """The values of a table that must have one column."""
        name = only_column(table[0]) if table else ""
        self.spend(2 * len(table))
        return [self.read(row, name) for row in table]

    def join(self, texts: Sequence[str], separator: str = "") -> str:
        self.allow_text(sum(map(len, texts)) + len(separator) * max(len(texts) - 1, 0))
        return separator.join(texts)

    def caught(self, error: FormulaRunError) -> FormulaRunError:
        """An error that the formula goes on with."""
        self.spend(_STEPS_AN_ERROR)
        return error.with_traceback(None)


Evaluate: TypeAlias = Callable[[Run], Value]


@attrs.frozen
class Code:
    evaluate: Evaluate
    type: Type
    literal: Value = None
    """The value, if the formula spells it out."""


def constant(value: Value, type: Type) -> Code:
    return Code(lambda run: value, type, value)


def only_column(names: Iterable[str]) -> str:
    try:
        (name,) = names
    except ValueError:
        raise FormulaTypeError("Expected a table of one column.") from None
    return name


def keeping_errors(evaluate: Evaluate) -> Evaluate:
    """Give an error as a value, as a field holds it."""

    def keep(run: Run) -> Value:
        try:
            return evaluate(run)
        except FormulaRunError as error:
            return run.caught(error)

    return keep


def check_converts(source: Type, target: Type) -> None:
    """Only its own members will do for an enumeration. A member converts to text, and seldom to anything else."""
    needs_member = target.enum and source not in (target, UNKNOWN, BLANK)
    is_cast = source.kind == "Number" and target.kind in ("Decimal", "Float")
    is_number = is_cast or (source.enum == "ErrorKind" and target == NUMBER)
    if needs_member or (source.enum and target not in (source, TEXT) and not is_number):
        raise FormulaTypeError(f"Expected {target.name}, but found {source.name}.")
    if source.kind in SPECIMENS and target.kind in CONVERSIONS:
        with suppress(FormulaRunError):
            CONVERSIONS[target.kind](SPECIMENS[source.kind])


def converted(code: Code, target: Type, *, keep_blank: bool = True) -> Code:
    """Code that gives the target's kind. Without `keep_blank`, blank becomes empty text, zero or false."""
    if target.kind not in CONVERSIONS:
        return code
    check_converts(code.type, target)
    same_kind = code.type.kind == target.kind
    # A date with a part of a day added is still typed as a date.
    if same_kind and (code.literal is not None or (keep_blank and target != DATE)):
        return code
    evaluate = code.evaluate
    convert = _conversion(code.type, target)
    instead = None if keep_blank else INSTEAD_OF_BLANK.get(target.kind)
    usual_type = type(INSTEAD_OF_BLANK.get(target.kind))

    def evaluate_converted(run: Run) -> Value:
        value = evaluate(run)
        if type(value) is not usual_type:
            run.steps_left -= 10
            value = convert(value)
        return instead if value is None else value

    return Code(evaluate_converted, code.type if same_kind else target)


def _conversion(source: Type, target: Type) -> Callable[[Value], Value]:
    convert = CONVERSIONS[target.kind]
    if source.enum and source.kind == "Number" and target == TEXT:
        names = {number: name for name, number in ENUMERATIONS[source.enum].items()}
        return lambda value: names.get(value) or convert(value)

    def from_json(value: Value) -> Value:
        """What JSON holds is data, so a wrong type there is an error that `IfError` can handle."""
        try:
            if target in MOMENTS and isinstance(value, Decimal | float):
                raise mismatch(target.name, value)
            return convert(value)
        except FormulaTypeError as error:
            raise FormulaRunError(error.message) from None

    return from_json if source == DYNAMIC else convert


def common_type(first: Type, second: Type) -> Type:
    """The type of a choice between two: the first decides, and records get the fields of both."""
    if first in (BLANK, second):
        return second
    if first.kind not in CONVERSIONS:
        return first if second == BLANK else UNKNOWN
    check_converts(second, first)
    if first.kind not in CONTAINER_KINDS or second == BLANK:
        return first
    if first.fields is None or second.fields is None:
        return Type(first.kind)
    merged = {name: common_type(first.fields.get(name, BLANK), field) for name, field in second.fields.items()}
    return container(first.kind, {**first.fields, **merged})


def conformed(code: Code, target: Type) -> Code:
    """Like `converted`, and down through the fields of a type that `common_type` gave."""
    if code.type == target:
        return code
    if target.fields is None:
        return converted(code, target)
    evaluate = code.evaluate
    return Code(lambda run: _conform(evaluate(run), target, run), target)


def _conform(value: Value, target: Type, run: Run) -> Value:
    if value is None or type(value) is FormulaRunError or target.kind not in CONVERSIONS:
        return value
    run.spend(5)
    try:
        value = CONVERSIONS[target.kind](value)
    except FormulaRunError as error:
        return run.caught(error)
    if (fields := target.fields) is None:
        return value
    rows = value if target.kind == "Table" else [value]
    run.spend(len(rows) * (1 + len(fields)))
    rows = [{name: _conform(row.get(name), field, run) for name, field in fields.items()} for row in rows]
    return rows if target.kind == "Table" else rows[0]


def unified(codes: Sequence[Code]) -> tuple[list[Evaluate], Type]:
    """Alternatives, each made to give their common type."""
    type = reduce(common_type, [code.type for code in codes], BLANK)
    return [conformed(code, type).evaluate for code in codes], type


def table_type(item: Type) -> Type:
    """The type of a table made of such items."""
    if item.kind == "Record":
        return container("Table", item.fields)
    return container("Table", None if item in (UNKNOWN, DYNAMIC) else {"Value": item})


def tabulate(items: list[Value], item: Type, run: Run) -> Table:
    """A table of items of one type, any of which may be an error. A blank record is a row of blanks."""
    run.allow_rows(len(items))
    if item.kind != "Record" and dict not in map(type, items):
        return [{"Value": value} for value in items]
    for value in items:
        if type(value) is FormulaRunError:
            raise value
    if item.kind == "Record":
        blank_row = dict.fromkeys(item.fields or ())
        items = [value or blank_row for value in items]
    return table_of(items, run)
