"""Values on their way in and out."""

import enum
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pytest

from agent_workflows._formulas import (
    FormulaRunError,
    FormulaTypeError,
    convert,
    hole_end,
    parse_json,
    template_text,
    to_json,
    to_value,
)
from tests.formulas.evaluating import column


class Colour(enum.StrEnum):
    RED = "red"


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (7, Decimal(7)),
        (10**40, 1e40),
        ((1.5, "a"), column(1.5, "a")),
        ([{"a": True}, None, {"b": "x"}], [{"a": True, "b": None}, {"a": None, "b": None}, {"a": None, "b": "x"}]),
        (datetime(2024, 5, 7, 2, tzinfo=timezone(timedelta(hours=3))), datetime(2024, 5, 6, 23)),
        (timedelta(minutes=90), time(1, 30)),
        (Colour.RED, "red"),
        (UUID(int=1), "00000000-0000-0000-0000-000000000001"),
    ],
)
def test_python_data_becomes_a_value(data, expected):
    assert to_value(data) == expected
    assert type(to_value(data)) is type(expected)


@pytest.mark.parametrize("data", [object(), {"open": open}, float("nan"), Decimal("sNaN"), 10**400], ids=type)
def test_other_objects_never_reach_a_formula(data):
    with pytest.raises(FormulaRunError):
        to_value(data)


def test_json_keeps_every_digit():
    text = '{"price":19.90,"id":9007199254740993,"tags":["a",null],"rows":[{"é":true}],"none":[]}'
    assert to_json(parse_json(text), flatten=True) == text


@pytest.mark.parametrize("text", ["", "{", "NaN", "1e999"])
def test_what_is_not_json_is_an_error_value(text):
    with pytest.raises(FormulaRunError):
        parse_json(text)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (None, ""),
        (True, "True"),
        (Decimal("3.30"), "3.30"),
        (Decimal("-0.0"), "0.0"),
        (Decimal("1e-10"), "0.0000000001"),
        (3.0, "3"),
        (date(2024, 5, 7), "5/7/2024 12:00:00 AM"),
        (datetime(2024, 5, 7, 14, 5, 9), "5/7/2024 2:05:09 PM"),
        (time(9, 5, 0, 250_000), "09:05:00.2500000"),
        (timedelta(hours=-25), "-1.01:00:00"),
        ({"a": column(Decimal(1)), "b": {}}, '{\n  "a": [\n    {\n      "Value": 1\n    }\n  ],\n  "b": {}\n}'),
    ],
)
def test_a_template_prints(value, text):
    assert template_text(value) == text


def test_convert_follows_the_language():
    assert convert("1,234.5", "Float") == 1234.5
    assert convert("5/17/24", "Date") == date(2024, 5, 17)
    assert convert(None, "Text") is None
    with pytest.raises(FormulaRunError, match="'soon' is not a date"):
        convert("soon", "Time")
    with pytest.raises(FormulaTypeError, match="Expected Text, but found Table"):
        convert([], "Text")


@pytest.mark.parametrize(
    "formula",
    ["Local.X", '"}"', '"a""}"', "Local.'}'", "{a: {b: 1}}.a", "1 /* } */", "1 // }\n", '$"it\'s {"}"} {{ "" }}"'],
)
def test_a_hole_ends_at_its_own_brace(formula):
    assert hole_end(f"a {{{formula}}} b }}", 2) == len(formula) + 3
    assert hole_end(f"a {{{formula}", 2) is None
