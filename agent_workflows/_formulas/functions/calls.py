"""The two ways to define a function.

`@scalar` takes a Python function of single values. `@form` takes one that compiles a `Call`, for a function that
chooses which arguments to evaluate, goes through rows, or has a type that depends on theirs.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias, TypeVar

import attrs

from agent_workflows._formulas.code import (
    Code,
    Evaluate,
    Run,
    check_converts,
    converted,
    keeping_errors,
    only_column,
    table_type,
)
from agent_workflows._formulas.compiler import Compiler, RowScope
from agent_workflows._formulas.conversions import CONVERSIONS, INSTEAD_OF_BLANK
from agent_workflows._formulas.errors import FormulaCompileError, FormulaError, FormulaRunError
from agent_workflows._formulas.syntax import Node
from agent_workflows._formulas.types import DYNAMIC, TABLE, UNKNOWN, Table, Type, Value, container

FUNCTIONS: dict[str, Callable[[Compiler, Node], Code]] = {}

FLOAT = Type("Float")
"""For a parameter that takes any number as a float."""
SLOW = 40
"""The steps of a function that reads or writes a format."""

_Form: TypeAlias = Callable[["Call"], Code]
_Function = TypeVar("_Function", bound=Callable[..., Value])


@attrs.frozen
class PerRow:
    """An argument that is evaluated with a row's names in reach."""

    evaluate: Evaluate
    type: Type
    key: int
    steps: int

    def once(self, run: Run, row: Value) -> Value:
        run.rows[self.key] = row
        return self.evaluate(run)

    def each(self, run: Run, rows: Sequence[Value]) -> Iterator[Value]:
        run.spend(len(rows) * self.steps)
        present, key, evaluate = run.rows, self.key, self.evaluate
        for present[key] in rows:
            yield evaluate(run)

    def keeping_errors(self) -> "PerRow":
        return attrs.evolve(self, evaluate=keeping_errors(self.evaluate))


@attrs.frozen
class Call:
    """A call that is being compiled."""

    compiler: Compiler
    name: str
    arguments: Sequence[Node]

    def __len__(self) -> int:
        return len(self.arguments)

    def code(self, index: int, wanted: Type = UNKNOWN, *, keep_blank: bool = True) -> Code:
        return self._compile(self.arguments[index], wanted, keep_blank)

    def codes(self) -> list[Code]:
        return [self.code(index) for index in range(len(self))]

    def source(self, wanted: Type = TABLE) -> tuple[Code, RowScope]:
        """The first argument, which may have an `As`, and the names that its rows give."""
        node = self.arguments[0]
        code = self._compile(node.children[0] if node.rule == "alias" else node, wanted, keep_blank=True)
        row = container("Record", code.type.fields)
        return code, RowScope(row, node.name, opens_fields=False) if node.rule == "alias" else RowScope(row)

    def per_row(self, scope: RowScope, argument: Node, wanted: Type = UNKNOWN, *, keep_blank: bool = True) -> PerRow:
        before = self.compiler.steps
        with self.compiler.inside(scope) as key:
            code = self._compile(argument, wanted, keep_blank)
        return PerRow(code.evaluate, code.type, key, self.compiler.steps - before)

    def column_name(self, index: int) -> str:
        node = self.arguments[index]
        if node.rule != "name":
            raise FormulaCompileError(f"{self.name} takes a column's name here, without double quotes.", node.position)
        return node.name

    def _compile(self, node: Node, wanted: Type, keep_blank: bool) -> Code:
        try:
            return converted(self.compiler.compile(node), wanted, keep_blank=keep_blank)
        except FormulaError as error:
            error.locate(node.position)
            raise


def form(names: str, least: int, most: int | None, *, steps: int = 3) -> Callable[[_Form], _Form]:
    """Define functions that take from `least` to `most` arguments, and cost `steps` besides their arguments."""

    def define(compile_call: _Form) -> _Form:
        def compile_node(compiler: Compiler, node: Node) -> Code:
            count = len(node.children)
            if count < least or (most is not None and count > most):
                allowed = f"at least {least}" if most is None else least if least == most else f"{least} to {most}"
                plural = "" if (most or least) == 1 else "s"
                raise FormulaCompileError(f"{node.name} takes {allowed} argument{plural}, not {count}.")
            compiler.steps += steps
            return compile_call(Call(compiler, node.name, node.children))

        FUNCTIONS.update(dict.fromkeys(names.split(), compile_node))
        return compile_call

    return define


def scalar(
    name: str,
    parameters: Sequence[Type],
    result: Type,
    *,
    keep_blank: bool = False,
    columns: bool = False,
    steps: int = 5,
) -> Callable[[_Function], _Function]:
    """Define a function of single values, which come converted. If its first parameter is `run`, it gets the `Run`.

    With `columns`, it also takes tables of one column, and is applied to each row.
    """

    def define(function: _Function) -> _Function:
        @form(name, len(parameters) - len(getattr(function, "__defaults__", None) or ()), len(parameters), steps=steps)
        def compile_call(call: Call) -> Code:
            return apply(function, call.codes(), parameters, result, keep_blank=keep_blank, columns=columns)

        return function

    return define


def apply(
    function: Callable[..., Value],
    codes: Sequence[Code],
    parameters: Sequence[Type],
    result: Type,
    *,
    keep_blank: bool = False,
    columns: bool = False,
) -> Code:
    """A call of a function of single values."""
    takes_run = next(iter(inspect.signature(function).parameters), None) == "run"
    pairs = list(zip(codes, parameters, strict=False))

    def invoke(run: Run, values: list[Value]) -> Value:
        value = function(run, *values) if takes_run else function(*values)
        if type(value) is str:
            run.allow_text(len(value))
        return value

    if columns and any(code.type == UNKNOWN or code.type.kind == "Table" for code in codes):
        return _apply_to_columns(invoke, pairs, result, keep_blank)
    arguments = [converted(code, parameter, keep_blank=keep_blank).evaluate for code, parameter in pairs]
    return Code(lambda run: invoke(run, [argument(run) for argument in arguments]), result)


def _apply_to_columns(
    invoke: Callable[[Run, list[Value]], Value], pairs: list[tuple[Code, Type]], result: Type, keep_blank: bool
) -> Code:
    """A call in which some arguments are, or may turn out to be, tables."""
    tables = [index for index, (code, _) in enumerate(pairs) if code.type.kind == "Table"]
    arguments = []
    for code, parameter in pairs:
        if code.type.kind == "Table":
            if code.type.fields:
                check_converts(code.type.fields[only_column(code.type.fields)], parameter)
            arguments.append(code.evaluate)
        else:
            single = code if code.type == UNKNOWN else converted(code, parameter)
            arguments.append(keeping_errors(single.evaluate) if tables else single.evaluate)
    conversions = [(CONVERSIONS[type.kind], None if keep_blank else INSTEAD_OF_BLANK[type.kind]) for _, type in pairs]

    def on_values(run: Run, values: list[Value]) -> Value:
        for index, (convert, instead) in enumerate(conversions):
            if type(values[index]) is not type(instead):
                run.steps_left -= 10
                value = convert(values[index])
                values[index] = instead if value is None else value
        return invoke(run, values)

    def on_row(run: Run, values: list[Value], row: int) -> Value:
        try:
            return on_values(run, [_cell(run, value, row) for value in values])
        except FormulaRunError as error:
            return run.caught(error)

    def evaluate(run: Run) -> Value:
        values = [argument(run) for argument in arguments]
        if not tables and list not in map(type, values):
            return on_values(run, values)
        if any(values[index] is None for index in tables):
            return None
        count = max(len(value) for value in values if type(value) is list)
        run.spend(count * 10 * len(values))
        return [{"Value": on_row(run, values, row)} for row in range(count)]

    return Code(evaluate, table_type(result) if tables else UNKNOWN)


def _cell(run: Run, argument: Value, row: int) -> Value:
    if type(argument) is not list:
        return run.read({"Value": argument}, "Value")
    if row >= len(argument):
        raise FormulaRunError("The tables have different numbers of rows.", "NotApplicable")
    return run.read(argument[row], only_column(argument[row]))


def items_of(source: Type, rows: Table) -> Sequence[Value]:
    """The rows; or, if they came from a JSON array, its items."""
    return [row["Value"] for row in rows] if source == DYNAMIC and rows and rows[0].keys() == {"Value"} else rows
