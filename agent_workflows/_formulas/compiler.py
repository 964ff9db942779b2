"""Turning a formula's tree into `Code`, and deciding what each name in it means."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager

import attrs

from agent_workflows._formulas import operators
from agent_workflows._formulas.code import (
    Code,
    Run,
    constant,
    converted,
    keeping_errors,
    table_type,
    tabulate,
    unified,
)
from agent_workflows._formulas.conversions import mismatch
from agent_workflows._formulas.enumerations import ENUMERATIONS, enumeration_type
from agent_workflows._formulas.errors import (
    FormulaCompileError,
    FormulaError,
    FormulaRunError,
    FormulaTypeError,
    MissingColumnError,
    unknown,
)
from agent_workflows._formulas.limits import CHARACTERS_PER_STEP, Limits
from agent_workflows._formulas.numbers import WIDE, fit
from agent_workflows._formulas.syntax import Node
from agent_workflows._formulas.types import (
    BOOLEAN,
    DYNAMIC,
    NUMBER,
    RECORD,
    TEXT,
    UNKNOWN,
    Type,
    Value,
    container,
)

_HUNDRED = constant(WIDE.create_decimal(100), NUMBER)


@attrs.frozen
class RowScope:
    """The names that a function such as `Filter` or `With` gives to its later arguments."""

    row: Type
    name: str | None = "ThisRecord"
    opens_fields: bool = True
    """Whether the row's fields are names by themselves. With `As`, they are not."""
    optional: bool = False
    """Whether there may turn out to be no row: `Max(Local.X, 1)` has none unless `Local.X` is a table."""


@attrs.define
class Compiler:
    """Compiles one formula."""

    scopes: Mapping[str, Collection[str]]
    aliases: Mapping[str, str]
    limits: Limits
    functions: Mapping[str, Callable[["Compiler", Node], Code]]
    reads: set[tuple[str, str]] = attrs.Factory(set)
    steps: int = 0
    """The work of running all that has been compiled, once. Whatever repeats a part spends that part's share."""
    _rows: list[RowScope] = attrs.Factory(list)
    _call_depth: int = 0

    def compile(self, node: Node) -> Code:
        self.steps += 1
        try:
            return self._compile(node)
        except FormulaError as error:
            error.locate(node.position)
            raise

    @contextmanager
    def inside(self, scope: RowScope) -> Iterator[int]:
        """Compile with a row's names in reach. Gives the key in `Run.rows` at which to put the row."""
        self._rows.append(scope)
        yield len(self._rows) - 1
        self._rows.pop()

    def _compile(self, node: Node) -> Code:
        match node.rule:
            case "number":
                try:
                    return constant(fit(WIDE.create_decimal(node.words[0])), NUMBER)
                except FormulaRunError as error:
                    raise FormulaCompileError(error.message) from None
            case "text" | "characters":
                word = node.words[0]
                text = word[1:-1] if node.rule == "text" else word.replace("{{", "{").replace("}}", "}")
                self.steps += len(text) // CHARACTERS_PER_STEP
                return constant(text.replace('""', '"'), TEXT)
            case "name" if node.words[0] in ("true", "false"):
                return constant(node.words[0] == "true", BOOLEAN)
            case "name":
                return self._name(node, len(self._rows))
            case "field":
                return self._field(node)
            case "record":
                return self._record(node)
            case "call":
                return self._call(node)
            case "alias":
                raise FormulaCompileError("`As` can name only a table whose rows a function goes through.")
        return self._combine(node, [self.compile(child) for child in node.children])

    def _combine(self, node: Node, codes: list[Code]) -> Code:
        match node.rule:
            case "chain":
                self.steps += 2 * len(node.words)
                return operators.chain(node.words, codes, node.position)
            case "join":
                return operators.join(codes)
            case "any" | "all":
                return operators.short_circuit(codes, stop_at=node.rule == "any")
            case "percent":
                return operators.chain(["/"], [codes[0], _HUNDRED], node.position)
            case "table":
                evaluators, item = unified(codes)
                items = [keeping_errors(evaluate) for evaluate in evaluators]
                type = table_type(item) if items else container("Table", {})
                return Code(lambda run: tabulate([evaluate(run) for evaluate in items], item, run), type)
        if node.words[0] == "+":
            raise FormulaCompileError("A value cannot begin with `+`.")
        if node.words[0] == "-":
            self.steps += 1 if codes[0].type == NUMBER else 10
            number = operators.operand("-", codes[0], NUMBER)
            evaluate = number.evaluate
            return Code(
                lambda run: operators.negate(evaluate(run)), operators.result_type(operators.negate, number.type)
            )
        condition = converted(codes[0], BOOLEAN).evaluate
        return Code(lambda run: not condition(run), BOOLEAN)

    def _record(self, node: Node) -> Code:
        codes: dict[str, Code] = {}
        for entry in node.children:
            if entry.name in codes:
                raise FormulaCompileError(f"The field {entry.name!r} is given twice.", entry.position)
            codes[entry.name] = self.compile(entry.children[0])
        fields = [(name, keeping_errors(code.evaluate)) for name, code in codes.items()]
        type = container("Record", {name: code.type for name, code in codes.items()})
        return Code(lambda run: {name: evaluate(run) for name, evaluate in fields}, type)

    def _call(self, node: Node) -> Code:
        if node.name not in self.functions:
            raise FormulaCompileError(unknown("function", node.name, self.functions))
        if self._call_depth >= self.limits.call_depth:
            raise FormulaCompileError(f"Function calls may be nested at most {self.limits.call_depth} deep.")
        self._call_depth += 1
        code = self.functions[node.name](self, node)
        self._call_depth -= 1
        call, position = code.evaluate, node.position

        def evaluate(run: Run) -> Value:
            try:
                return call(run)
            except FormulaError as error:
                error.locate(position)
                raise

        return Code(evaluate, code.type)

    def _name(self, node: Node, depth: int, *, in_unknown_row: bool = False) -> Code:
        """Look outwards from the row at `depth`. Past a row whose fields are not known, only the run can tell."""
        name, key = node.name, depth - 1
        if depth == 0:
            return self._missing_field(node) if in_unknown_row else self._whole_scope(name)
        scope = self._rows[key]
        if name == scope.name:
            if not scope.optional or depth == 1:
                return Code(lambda run: run.rows[key], scope.row)
            outer = self._name(node, key, in_unknown_row=True).evaluate
            return Code(lambda run: outer(run) if run.rows[key] is None else run.rows[key], UNKNOWN)
        if scope.opens_fields and scope.row.fields is None:
            self.steps += 1
            outer = self._name(node, key, in_unknown_row=True).evaluate

            def field_or_outer(run: Run) -> Value:
                row = run.rows[key]
                return run.read(row, name) if type(row) is dict and name in row else outer(run)

            return Code(field_or_outer, UNKNOWN)
        if scope.opens_fields and scope.row.fields and name in scope.row.fields:
            return Code(lambda run: run.read(run.rows[key], name), scope.row.fields[name])
        return self._name(node, key, in_unknown_row=in_unknown_row)

    def _missing_field(self, node: Node) -> Code:
        depth = len(self._rows)

        def fail(run: Run) -> Value:
            names = [name for key in range(depth) if type(row := run.rows[key]) is dict for name in row]
            raise MissingColumnError(unknown("name", node.name, names), node.position)

        return Code(fail, UNKNOWN)

    def _row_names(self) -> list[str]:
        """The names that the enclosing rows are known to give."""
        fields = [name for scope in self._rows if scope.opens_fields for name in scope.row.fields or ()]
        return fields + [scope.name for scope in self._rows if scope.name]

    def _whole_scope(self, name: str) -> Code:
        scope = self.aliases.get(name, name)
        if scope not in self.scopes:
            qualified = [f"{scope}.{variable}" for scope, names in self.scopes.items() for variable in names]
            qualified += [f"{enum}.{member}" for enum, members in ENUMERATIONS.items() for member in members]
            meant = [other for other in qualified if other.endswith(f".{name}")]
            if meant:
                raise FormulaCompileError(f"There is no name {name!r}. Did you mean {meant[0]!r}?")
            raise FormulaCompileError(unknown("name", name, [*self._row_names(), *self.scopes, "true", "false"]))
        names = sorted(self.scopes[scope])
        self.reads.update((scope, variable) for variable in names)
        self.steps += len(names)
        return Code(lambda run: {variable: run.variables[scope].get(variable) for variable in names}, RECORD)

    def _variable(self, scope: str, name: str) -> Code:
        if name not in self.scopes[scope]:
            raise FormulaCompileError(unknown(f"{scope} variable", name, self.scopes[scope]))
        self.reads.add((scope, name))

        def evaluate(run: Run) -> Value:
            value = run.variables[scope].get(name)
            if type(value) is str and len(value) >= CHARACTERS_PER_STEP:
                run.spend(len(value) // CHARACTERS_PER_STEP)
            return value

        return Code(evaluate, UNKNOWN)

    def _field(self, node: Node) -> Code:
        owner, name = node.children[0], node.name
        if owner.rule == "name" and owner.name not in self._row_names():
            if (scope := self.aliases.get(owner.name, owner.name)) in self.scopes:
                return self._variable(scope, name)
            if members := ENUMERATIONS.get(owner.name):
                if name not in members:
                    raise FormulaCompileError(unknown(owner.name, name, members))
                return constant(members[name], enumeration_type(owner.name))
        code = self.compile(owner)
        record, position = code.evaluate, node.position
        if code.type == DYNAMIC:
            return Code(lambda run: _json_field(record(run), name, run), DYNAMIC)
        if code.type != UNKNOWN and code.type.kind != "Record":
            raise FormulaTypeError(f"Expected Record, but found {code.type.name}.")
        fields = code.type.fields
        if fields is not None and name not in fields:
            raise FormulaTypeError(unknown("field", name, fields))

        def evaluate(run: Run) -> Value:
            value = record(run)
            try:
                if type(value) is dict:
                    return run.read(value, name)
                if value is not None:
                    raise mismatch("Record", value)
            except FormulaError as error:
                error.locate(position)
                raise
            return None

        return Code(evaluate, UNKNOWN if fields is None else fields[name])


def _json_field(value: Value, name: str, run: Run) -> Value:
    if type(value) is dict:
        return run.read(value, name) if name in value else None
    # An array of `{"Value": 1}` is the same table as an array of `1`, and its items come out as the latter.
    if value is None or name == "Value":
        return value
    raise FormulaRunError(mismatch("Record", value).message)
