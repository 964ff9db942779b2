"""Whatever the text, a formula gives a well-formed value or one of our errors, and changes no variable."""

import copy
import random
from collections import Counter
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import pytest

from agent_workflows._formulas import (
    FormulaError,
    Limits,
    compile_formula,
    hole_end,
    template_text,
    to_value,
)
from agent_workflows._formulas.enumerations import ENUMERATIONS
from agent_workflows._formulas.functions import FUNCTIONS
from tests.formulas.evaluating import CORPUS

LIMITS = Limits(work=20_000, text=10_000, rows=1000)
LOCAL = to_value(
    {
        "none": None,
        "yes": True,
        "zero": 0,
        "two": 2,
        "huge": Decimal(2**96 - 1),
        "tiny": Decimal("-1e-28"),
        "vast": 1.7e308,
        "half": -0.5,
        "empty": "",
        "word": "ß İ \ud800 😀",
        "digits": "12",
        "first": date.min,
        "last": datetime.max,
        "noon": time(12),
        "ages": timedelta.max,
        "record": {"a": 1, "b": "x", "Value": [1], "Kind": 1e308, "Content": [{"Type": "Text", "Value": 1}]},
        "rows": [{"a": 1, "b": "x"}, {"a": None, "b": "Y"}, {"a": 2.5}],
        "mixed": [1, "a", None, True, date.max, time(1), [1], {"a": 1}],
        "moments": [date.min, datetime.max, time(1), timedelta(-1)],
        "nothing": [],
        "hollow": [{}],
    }
)
TEXTS = ["", " ", "a", "-1", "true", "1e999", "2024-02-29", "9999-12-31T23:59-14:00", "1:00 PM", "0.00", "0e+0", ".,"]
TEXTS += ["yyyy-mm-dd hh:mm:ss.000", "#,##0;(0);-", "(a|b)+", "[", "\\", "&#1;<p>", "[1,{}]", '{""a"":[null]}', "en"]
ATOMS = [
    *[f"Local.{name}" for name in LOCAL] * 2,
    *[f'"{text}"' for text in TEXTS],
    *[f"{name}.{next(iter(members))}" for name, members in ENUMERATIONS.items()],
    *["0", "1", "2", "-1", "0.5", "1e28", "-1e9", "Float(1)", "true", "false", "Blank()", "1/0", "Local", "[]", "{}"],
    *["a", "b", "Value", "ThisRecord", "ThisGroup", "FirstError", "[1, 2]", "[{a: 1, b: 1/0}]", "Now()", "Today()"],
    *["TimeUnit.Hours", "Time(-1, 0, 0)", 'ParseJSON("[1]")', 'ParseJSON("1")', 'ParseJSON("{""a"": [{}]}")'],
]
OPERATORS = ["+", "-", "*", "/", "^", "&", "=", "<>", "<", ">=", "&&", "Or", "in", "exactin"]
SPLINTERS = [*"()[]{}\"'.,:;%!$-^&\\/*\n\0é😀", '$"', "/*", "//", " As ", "Not ", "1e", "{{"]


def grown(chance, depth=3):
    if depth == 0 or chance.random() < 0.3:
        return chance.choice(ATOMS)
    a, b = grown(chance, depth - 1), grown(chance, depth - 1)
    if chance.random() < 0.7:
        more = [chance.choice(ATOMS) + chance.choice(["", "", "", " As c"]) for _ in range(4)]
        arguments = [a, b, *more][: chance.choice([1, 1, 2, 2, 2, 3, 3, 4, 6])]
        return f"{chance.choice(list(FUNCTIONS))}({', '.join(arguments)})"
    others = [f"[{a}, {b}]", f"{{a: {a}, b: {b}}}", f"({a}).a", f"-{a}", f"!{a}", f"{a}%", f'$"{{ {a} }}"']
    return chance.choice([*others, *[f"({a} {operator} {b})" for operator in OPERATORS]])


def damaged(chance):
    source = chance.choice(CORPUS)["expression"]
    for _ in range(chance.randint(1, 3)):
        start = chance.randint(0, len(source))
        source = (
            source[:start]
            + chance.choice([*SPLINTERS, "", chance.choice(ATOMS)])
            + source[start + chance.randint(0, 2) :]
        )
    return source


def in_a_small_language(chance):
    """A format, a pattern, a date or JSON, each of which has a reader of its own."""
    call, pieces = chance.choice(
        [
            (
                "Text(Local.{}, {})",
                ["0", "#", ",", ".", "%", ";", "e+0", "E-#", "y", "m", "h", "ss", "A/P", "\\", '""'],
            ),
            ("IsMatch(Local.{}, {})", [*"a.()[]^$|?*+-\\#pbx1 ", "{2}", "{2,1}", "(?<n>", "(?<=", "(?x)", "\\k<n>"]),
            ("DateTimeValue(Left(Local.{}, 0) & {})", [*"019-/:. TZ+", "2024", "0001-1-1", "May", "PM", "23:59"]),
            ("ParseJSON(Left(Local.{}, 0) & {})", [*"[]{},:1-.e", '""a""', "null", "NaN", "e999999999999999999999"]),
        ]
    )
    text = "".join(chance.choices(pieces, k=chance.randint(1, 7)))
    return call.format(chance.choice(["two", "zero", "vast", "tiny", "last", "word"]), f'"{text}"')


def outcomes(make, seed, count):
    chance, variables, seen = random.Random(seed), {"Local": copy.deepcopy(LOCAL)}, Counter()
    for _ in range(count):
        source = make(chance)
        try:
            hole_end("{" + source, 0)
            value = compile_formula(source, variables, limits=LIMITS).evaluate(variables)
            template_text(value)
        except FormulaError as error:
            seen[type(error).__name__] += 1
        except Exception as error:
            error.add_note(source)
            raise
        else:
            seen["value"] += 1
            assert to_value(value) == value, source
            assert type(to_value(value)) is type(value), source
    assert variables == {"Local": LOCAL}
    return seen


@pytest.mark.parametrize("count", [1200, pytest.param(100_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("make", [grown, damaged, in_a_small_language])
def test_any_formula_gives_a_value_or_one_of_our_errors(make, count):
    seen = outcomes(make, seed=16, count=count)
    assert seen["value"] > count / 100
    assert seen["FormulaCompileError"] > count / 100
