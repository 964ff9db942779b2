"""Choices, blanks and errors."""

from decimal import Decimal

from agent_workflows._formulas import operators
from agent_workflows._formulas.code import Code, Run, constant, keeping_errors, unified
from agent_workflows._formulas.compiler import RowScope
from agent_workflows._formulas.conversions import mismatch, to_decimal, to_text
from agent_workflows._formulas.errors import ERROR_KINDS, FormulaRunError, FormulaTypeError
from agent_workflows._formulas.functions.calls import Call, form, scalar
from agent_workflows._formulas.types import (
    BLANK,
    BOOLEAN,
    NUMBER,
    TEXT,
    Record,
    Value,
    container,
)

_ERROR_FIELDS = {"Kind": NUMBER, "Message": TEXT, "Source": TEXT, "Observed": TEXT}
_HANDLER_SCOPE = RowScope(
    container(
        "Record", {"FirstError": container("Record", _ERROR_FIELDS), "AllErrors": container("Table", _ERROR_FIELDS)}
    ),
    name=None,
)
_KIND_NAMES = {number: name for name, number in ERROR_KINDS.items()}
_BLANK = constant(None, BLANK)


@form("Blank", 0, 0, steps=0)
def blank(call: Call) -> Code:
    return _BLANK


@scalar("Not", [BOOLEAN], BOOLEAN, steps=1)
def not_(condition: bool) -> bool:
    return not condition


@form("And Or", 1, None)
def and_or(call: Call) -> Code:
    return operators.short_circuit(call.codes(), stop_at=call.name == "Or")


@form("If", 2, None)
def if_(call: Call) -> Code:
    conditions = [call.code(index, BOOLEAN).evaluate for index in range(0, len(call) - 1, 2)]
    results = [call.code(index) for index in range(1, len(call), 2)]
    (*branches, otherwise), type = unified([*results, call.code(-1) if len(call) % 2 else _BLANK])
    cases = list(zip(conditions, branches, strict=True))

    def evaluate(run: Run) -> Value:
        for condition, branch in cases:
            if condition(run):
                return branch(run)
        return otherwise(run)

    return Code(evaluate, type)


@form("Switch", 3, None)
def switch(call: Call) -> Code:
    subject, *rest = call.codes()
    matches = [operators.operand("=", code, subject.type) for code in rest[:-1:2]]
    subject = operators.operand("=", subject, matches[0].type)
    for match in matches:
        operators.result_type(operators.equal, subject.type, match.type)
    (*branches, otherwise), type = unified([*rest[1::2], rest[-1] if len(rest) % 2 else _BLANK])
    cases = [(match.evaluate, branch) for match, branch in zip(matches, branches, strict=True)]

    def evaluate(run: Run) -> Value:
        value = subject.evaluate(run)
        for match, branch in cases:
            if operators.equal(value, match(run)):
                return branch(run)
        return otherwise(run)

    return Code(evaluate, type)


@form("Coalesce", 1, None)
def coalesce(call: Call) -> Code:
    choices, type = unified(call.codes())

    def evaluate(run: Run) -> Value:
        for choice in choices:
            if (value := choice(run)) is not None and value != "":
                return value
        return None

    return Code(evaluate, type)


@form("IsBlank", 1, 1)
def is_blank(call: Call) -> Code:
    argument = call.code(0).evaluate
    return Code(lambda run: (value := argument(run)) is None or value == "", BOOLEAN)


@form("IsError IsBlankOrError", 1, 1)
def is_error(call: Call) -> Code:
    argument = keeping_errors(call.code(0).evaluate)
    blanks = (None, "") if call.name == "IsBlankOrError" else ()
    return Code(lambda run: type(value := argument(run)) is FormulaRunError or value in blanks, BOOLEAN)


@form("IfError", 2, None)
def if_error(call: Call) -> Code:
    """Pairs of a value and what to give if it fails. If none does, the result is the last value, or a final one."""
    values = [call.code(index) for index in range(0, len(call), 2)]
    handlers = [call.per_row(_HANDLER_SCOPE, argument) for argument in call.arguments[1::2]]
    (last, *fallbacks), type = unified([values[-1], *[Code(handler.evaluate, handler.type) for handler in handlers]])
    attempts = [*[value.evaluate for value in values[:-1]], last]

    def evaluate(run: Run) -> Value:
        for index, attempt in enumerate(attempts):
            try:
                value = attempt(run)
            except FormulaRunError as error:
                if index == len(fallbacks):
                    raise
                record = _error_record(run.caught(error))
            else:
                continue
            run.rows[handlers[index].key] = {"FirstError": record, "AllErrors": [record]}
            return fallbacks[index](run)
        return value

    return Code(evaluate, type)


def _error_record(error: FormulaRunError) -> Record:
    kind = Decimal(ERROR_KINDS.get(error.kind, error.kind))
    return {"Kind": kind, "Message": error.message, "Source": None, "Observed": None}


@form("Error", 1, 1)
def error(call: Call) -> Code:
    argument = call.code(0)
    if argument.type.fields is not None and "Kind" not in argument.type.fields:
        raise FormulaTypeError("An error's record needs a Kind.")

    def evaluate(run: Run) -> None:
        value = argument.evaluate(run)
        if type(value) is list:
            value = value[0] if value else None
        if value is None:
            return
        if type(value) is str:
            raise FormulaRunError(value, "Custom")
        if type(value) is not dict:
            raise mismatch("Text or Record", value)
        number = int(to_decimal(run.read(value, "Kind")) or 0)
        kind = _KIND_NAMES.get(number, str(number))
        message = to_text(run.read(value, "Message")) if "Message" in value else None
        raise FormulaRunError(message or f"An error of kind {kind}.", kind)

    return Code(evaluate, BLANK)
