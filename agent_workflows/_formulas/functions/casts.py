"""Functions that turn one type into another."""

from uuid import UUID, uuid4

from agent_workflows._formulas.code import Code, Run, converted
from agent_workflows._formulas.conversions import mismatch, to_float
from agent_workflows._formulas.enumerations import enumeration_type
from agent_workflows._formulas.errors import FormulaCompileError, FormulaRunError, FormulaTypeError, quoted
from agent_workflows._formulas.functions.calls import FLOAT, SLOW, Call, apply, form, scalar
from agent_workflows._formulas.functions.formats import check_language, read_format
from agent_workflows._formulas.json_text import read_json, to_json
from agent_workflows._formulas.types import (
    BOOLEAN,
    DATE,
    DATE_TIME,
    DYNAMIC,
    NUMBER,
    TEXT,
    TIME,
    UNKNOWN,
    Type,
    Value,
)
from agent_workflows._formulas.values import check_value, from_python

_DECIMAL = Type("Decimal")
_TARGETS = {
    "Value": _DECIMAL,
    "Decimal": _DECIMAL,
    "Float": FLOAT,
    "DateValue": DATE,
    "DateTimeValue": DATE_TIME,
    "TimeValue": TIME,
}

scalar("Boolean", [BOOLEAN], BOOLEAN, keep_blank=True, columns=True)(lambda value: value)
scalar("Language", [], TEXT)(lambda: "en-US")


def _in_language(value: Value, language: str | None = None) -> Value:
    check_language(language)
    return value


@form(" ".join(_TARGETS), 1, 2, steps=15)
def cast(call: Call) -> Code:
    target = _TARGETS[call.name]
    result = NUMBER if target in (_DECIMAL, FLOAT) else target
    return apply(_in_language, call.codes(), [target, TEXT], result, keep_blank=True)


def _formatted(value: Value, format: str, language: str | None = None) -> str:
    check_language(language)
    if type(value) in (str, bool):
        raise mismatch("a number, date or time to format", value)
    return read_format(format)(value)


@form("Text", 1, 3, steps=15)
def text(call: Call) -> Code:
    value, *rest = call.codes()
    if not rest:
        return Code(converted(value, TEXT).evaluate, TEXT)
    call.compiler.steps += SLOW if rest[0].literal else 10 * SLOW
    if value.type.kind in ("Text", "Boolean", "Record", "Table"):
        raise FormulaTypeError(f"Expected a number, date or time to format, but found {value.type.name}.")
    if type(rest[0].literal) is str:
        try:
            read_format(rest[0].literal)
        except FormulaRunError as error:
            raise FormulaCompileError(error.message, call.arguments[1].position) from None
    return apply(_formatted, [value, *rest], [NUMBER if value.type == DYNAMIC else UNKNOWN, TEXT, TEXT], TEXT)


@scalar("IsNumeric", [UNKNOWN], BOOLEAN, steps=15)
def is_numeric(value: Value) -> bool:
    try:
        return type(value) not in (bool, dict, list) and to_float(value) is not None
    except FormulaRunError:
        return False


@form("GUID", 0, 1, steps=15)
def guid(call: Call) -> Code:
    return apply(_read_guid if len(call) else lambda: str(uuid4()), call.codes(), [TEXT], TEXT, keep_blank=True)


def _read_guid(text: str | None) -> str | None:
    try:
        return None if text is None else str(UUID(text))
    except ValueError:
        raise FormulaRunError(f"{quoted(text or '')} is not a GUID.") from None


@scalar("ParseJSON", [TEXT], DYNAMIC, steps=SLOW)
def parse_json(run: Run, text: str) -> Value:
    return from_python(read_json(text, run), run) if text.strip() else None


@form("JSON", 1, 2, steps=SLOW)
def json(call: Call) -> Code:
    codes = call.codes()
    was_json = codes[0].type == DYNAMIC

    def write(run: Run, value: Value, options: str = "") -> str:
        before = run.steps_left
        check_value(value, run)
        run.spend(4 * (before - run.steps_left))
        return to_json(value, indent=4 if "4" in options else None, flatten=was_json or "_" in options, sort=True)

    return apply(write, codes, [UNKNOWN, enumeration_type("JSONFormat")], TEXT)
