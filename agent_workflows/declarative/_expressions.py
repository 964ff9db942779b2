"""The things in a file that give a value: formulas, templates and literals."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias

import attrs

from agent_workflows._formulas import (
    Formula,
    FormulaCompileError,
    FormulaError,
    Limits,
    Value,
    compile_formula,
    convert,
    template_text,
    to_value,
)
from agent_workflows.declarative._errors import DeclarativeActionError, DeclarativeModelError, Place
from agent_workflows.declarative._yaml import Scalar

ALIASES = {"Topic": "Local"}
LIMITS = Limits()

Variables: TypeAlias = Mapping[str, Mapping[str, Value]]

# Only a number that prints as it is written, so that a postcode such as 01234 or an id such as 1e5 stays text.
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?")
_DECIMAL_DIGITS = 28
_ITSELF = compile_formula("Local.Value", {"Local": ["Value"]})


class Variable(NamedTuple):
    scope: str
    name: str

    def __str__(self) -> str:
        return f"{self.scope}.{self.name}"


class Expression(ABC):
    @abstractmethod
    def evaluate(self, variables: Variables) -> Value: ...

    def formulas(self) -> Iterator["PlacedFormula"]:
        return iter(())

    def reads(self) -> set[tuple[str, str]]:
        return {variable for each in self.formulas() for variable in each.compiled.reads}


@attrs.frozen
class Constant(Expression):
    value: Value

    def evaluate(self, variables: Variables) -> Value:
        return self.value


def literal(scalar: Scalar) -> Constant:
    """For a field that takes any value: a bare number or boolean is one, and all else is text."""
    text = scalar.text
    if scalar.is_null:
        return Constant(None)
    if scalar.style is None and text.lower() in ("true", "false"):
        return Constant(text.lower() == "true")
    if scalar.style is None and _NUMBER.fullmatch(text) and sum(map(str.isdigit, text)) <= _DECIMAL_DIGITS:
        return Constant(Decimal(text))
    return Constant(text)


@attrs.define
class PlacedFormula(Expression):
    """The formula at `start:end` of a scalar. It is compiled once the whole file has said which variables exist."""

    scalar: Scalar
    start: int
    end: int
    field: str
    place: Place
    compiled: Formula = attrs.field(init=False)
    # An error may quote a part of what it read, which no mask would find.
    reads_secret: bool = False

    @property
    def source(self) -> str:
        return self.scalar.text[self.start : self.end]

    def compile(self, scopes: Mapping[str, Collection[str]], limits: Limits) -> None:
        try:
            self.compiled = compile_formula(self.source, scopes, aliases=ALIASES, limits=limits)
        except FormulaError as error:
            if other := re.search(r"\b(inputs\.\w+|Workflow\.(?:Inputs|Outputs))", self.source):
                raise self.place.other_dialect(other[0], "The input is System.LastMessage.Text.") from None
            raise self._place_of(error).mistake(self._describe(error, "does not compile")) from None

    def evaluate(self, variables: Variables) -> Value:
        try:
            return self.compiled.evaluate(variables)
        except FormulaError as error:
            if not self.reads_secret:
                raise self._place_of(error).failure(self._describe(error, "failed")) from error
            bare = FormulaError("The cause is not shown, as it may quote a secret.", error.position)
        raise self._place_of(bare).failure(self._describe(bare, "failed"))

    def formulas(self) -> Iterator["PlacedFormula"]:
        yield self

    def _place_of(self, error: FormulaError) -> Place:
        return self.place.at(self.scalar.line_at(self.start + (error.position or 0)))

    def _describe(self, error: FormulaError, outcome: str) -> str:
        source = " ".join(self.source.split())
        shown = source if len(source) <= 60 else f"{source[:57]}..."
        return f"The formula `{shown}` in {self.field!r} {outcome}. {error.message}"


@attrs.frozen
class Template(Expression):
    parts: list[Expression]

    def evaluate(self, variables: Variables) -> str:
        pieces, length = [], 0
        for part in self.parts:
            pieces.append(template_text(part.evaluate(variables)))
            length += len(pieces[-1])
            if length > LIMITS.text:
                raise DeclarativeActionError(f"The text is longer than {LIMITS.text:,} characters, the limit.")
        return "".join(pieces)

    def formulas(self) -> Iterator[PlacedFormula]:
        return (formula for part in self.parts for formula in part.formulas())


@attrs.frozen
class Structure(Expression):
    """A YAML mapping or list, which gives a record or a table."""

    members: dict[str, Expression] | list[Expression]

    def evaluate(self, variables: Variables) -> Value:
        if isinstance(self.members, dict):
            return within_limits({name: each.evaluate(variables) for name, each in self.members.items()})
        items = [each.evaluate(variables) for each in self.members]
        rows = [each for each in items if isinstance(each, dict)]
        if len(rows) < len(items):
            rows = [{"Value": each} for each in items]
        blank_row: dict[str, Value] = {name: None for row in rows for name in row}
        return within_limits([blank_row | row for row in rows])

    def formulas(self) -> Iterator[PlacedFormula]:
        members = self.members.values() if isinstance(self.members, dict) else self.members
        return (formula for each in members for formula in each.formulas())


def within_limits(value: Value) -> Value:
    """Checked as the result of a formula is. `to_value` would also copy every part that is shared."""
    return _ITSELF.evaluate({"Local": {"Value": value}})


def as_text(value: Value, field: str) -> str:
    if isinstance(value, dict | list):
        raise DeclarativeActionError(f"{field!r} must be text, not {kind_of(value)}.")
    return str(convert(value, "Text") or "")


def as_flag(value: Value, field: str) -> bool:
    if not isinstance(value, bool | None):
        raise DeclarativeActionError(f"{field!r} must be true or false, not {kind_of(value)}.")
    return bool(value)


def as_count(value: Value, field: str) -> int:
    if not isinstance(value, Decimal | float) or value < 0 or value != int(value):
        shown = value if isinstance(value, Decimal | float) else kind_of(value)
        raise DeclarativeActionError(f"{field!r} must be a whole number from 0 up, not {shown}.")
    return int(value)


def kind_of(value: Value) -> str:
    if value is None:
        return "blank"
    kinds = {bool: "a boolean", str: "text", Decimal: "a number", float: "a number", dict: "a record", list: "a table"}
    return kinds.get(type(value), "a date or time")


def evaluate_formula(expression: str, variables: Mapping[str, Mapping[str, object]] | None = None) -> Any:
    """Evaluate a Power Fx formula, written without its `=`. `variables` are by scope: `{"Local": {"Count": 3}}`.

    The result is `None`, a `bool`, `str`, `Decimal`, `float`, date or time, a `dict`, or a list of `dict`s.

    Raises:
        DeclarativeModelError: the formula does not compile, or does not fit the types of the variables.
        DeclarativeActionError: it gives an error value, or passes a limit.
    """
    scopes: dict[str, dict[str, object]] = {"Local": {}, "Global": {}, "Env": {}, "System": {}}
    for scope, values in (variables or {}).items():
        scopes.setdefault(ALIASES.get(scope, scope), {}).update(values)
    try:
        formula = compile_formula(expression, scopes, aliases=ALIASES)
        read: dict[str, dict[str, Value]] = {scope: {} for scope in scopes}
        for scope, name in formula.reads:
            read[scope][name] = to_value(scopes[scope][name])
        return formula.evaluate(read)
    except FormulaCompileError as error:
        raise DeclarativeModelError(str(error)) from error
    except FormulaError as error:
        raise DeclarativeActionError(str(error)) from error
