"""Tools made from Python functions, as people write them."""

import dataclasses
import datetime
import enum
import json
import math
import sys
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import annotated_types as at
import attrs
import jsonschema
import msgspec
import pydantic
import pytest
from pydantic import Field

from agent_workflows import ConfigurationError
from agent_workflows.agents import (
    AgentResponse,
    AIFunctionFactory,
    ChatResponseFormat,
    FunctionResultContent,
    StructuredOutputError,
)
from agent_workflows.testing import ScriptedChatClient

if TYPE_CHECKING:
    from collections.abc import Mapping  # noqa: TC004


async def result_of(function, **arguments):
    """What the model hears when it calls the function."""
    client = ScriptedChatClient([ScriptedChatClient.call(function.__name__, arguments), "Done."])
    await client.as_ai_agent(tools=[function]).run("Go.")
    [result] = [c for message in client.prompts[-1] for c in message.contents if isinstance(c, FunctionResultContent)]
    return result


def tool_taking(annotation, received):
    async def take(value):
        received.append(value)

    take.__annotations__ = {"value": annotation}
    return take


@attrs.frozen
class Line:
    cents: Annotated[int, at.Gt(0)]
    parts: list["Line"] = attrs.field(factory=list)


@dataclasses.dataclass
class Page:
    size: int = Field(default=10, le=50)


@pydantic.dataclasses.dataclass
class Parcel:
    grams: int = Field(gt=0)


class Crate(msgspec.Struct, rename="camel"):
    net_weight: Annotated[int, msgspec.Meta(gt=0)]


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]


# An annotation, JSON that fits, what the tool gets for it, and JSON that does not fit.
IN_THE_SCHEMA = [
    (Annotated[int, Field(gt=0, le=500)], 500, 500, [-5, 0, 900_000, "5", True, 2.5]),
    (Annotated[int, Field(gt=0)], 2.0, 2, [0.0]),
    (Annotated[int, at.Interval(gt=0, le=500)], 1, 1, [0, 501]),
    (Annotated[int, msgspec.Meta(gt=0, le=500)], 1, 1, [0, 501]),
    (Annotated[int, msgspec.Meta(gt=0), Field(lt=5)], 1, 1, [0, 5]),
    (Annotated[int | None, Field(gt=0)], None, None, [0]),
    (Annotated[int, Field(gt=0)] | None, 1, 1, [0]),
    (Annotated[int, msgspec.Meta(gt=0)] | str, 1, 1, [0]),
    (pydantic.PositiveInt, 1, 1, [0]),
    (pydantic.conint(multiple_of=5), 10, 10, [7]),
    (Annotated[Decimal, Field(gt=0)], "1.10", Decimal("1.10"), [-1]),
    (Annotated[str, Field(pattern="^[A-Z]{3}$")], "EUR", "EUR", ["euro"]),
    (Annotated[str, msgspec.Meta(pattern="^[A-Z]{3}$")], "EUR", "EUR", ["euro"]),
    (Annotated[str, pydantic.StringConstraints(to_upper=True, max_length=3)], "eur", "EUR", ["euro"]),
    (Annotated[list[Line], at.Len(1, 2)], [{"cents": 1}], [Line(1)], [[], [{"cents": 0}], [{"cents": 1, "x": 1}]]),
    (Annotated[list[Line] | None, Field(min_length=1)], [{"cents": 1}], [Line(1)], [[], [{}]]),
    (Annotated[tuple[Line, ...], msgspec.Meta(min_length=1)], [{"cents": 1}], (Line(1),), [[]]),
    (Annotated[dict[str, pydantic.PositiveInt], at.MaxLen(1)], {"a": 1}, {"a": 1}, [{"a": 0}, {"a": 1, "b": 1}]),
    (Annotated[Cat | Dog, Field(discriminator="kind")], {"kind": "dog"}, Dog(kind="dog"), [{"kind": "cow"}]),
    (Page, {}, Page(10), [{"size": 51}]),
    (Parcel, {"grams": 2.0}, Parcel(2), [{"grams": 0}, {"grams": "2"}]),
    (Crate, {"netWeight": 1}, Crate(1), [{"netWeight": 0}, {"netWeight": 1, "x": 1}]),
    (int, 2.0, 2, [2.5]),
]
ONLY_ENFORCED = [
    (Annotated[str, at.Predicate(str.isupper)], "A", "A", ["a"]),
    (Annotated[list[int], pydantic.BeforeValidator(lambda text: json.loads(f"[{text}]"))], "1,2", [1, 2], ["x"]),
    (Annotated[Decimal, Field(gt=0, decimal_places=2)], 0.1, Decimal("0.1"), ["-1", "0.001"]),
    (
        Annotated[datetime.date, at.Ge(datetime.date(2025, 1, 1))],
        "2025-01-01",
        datetime.date(2025, 1, 1),
        [5, "2024-12-31"],
    ),
    (pydantic.HttpUrl, "https://example.com/", pydantic.HttpUrl("https://example.com/"), ["example"]),
]


@pytest.mark.parametrize(("annotation", "good", "value", "bad"), IN_THE_SCHEMA + ONLY_ENFORCED)
async def test_a_tool_runs_only_within_its_constraints(annotation, good, value, bad):
    received = []

    results = [await result_of(tool_taking(annotation, received), value=each) for each in (good, *bad)]

    assert [result.is_error for result in results] == [False, *[True] * len(bad)], results
    assert [(type(each), each) for each in received] == [(type(value), value)]
    assert all("$.value" in result.result for result in results[1:])


@pytest.mark.parametrize(("annotation", "good", "value", "bad"), IN_THE_SCHEMA)
def test_the_schema_tells_the_model_the_same(annotation, good, value, bad):
    validator = jsonschema.Draft202012Validator(AIFunctionFactory.create(tool_taking(annotation, [])).json_schema)

    assert [validator.is_valid({"value": each}) for each in (good, *bad)] == [True, *[False] * len(bad)]


@pytest.mark.parametrize(
    "note",
    [
        "In cents",
        Field(description="In cents"),
        Field(gt=0, description="In cents"),
        msgspec.Meta(description="In cents"),
        at.doc("In cents"),
    ],
)
def test_a_description_is_in_the_schema(note):
    schema = AIFunctionFactory.create(tool_taking(Annotated[int, note], [])).json_schema

    assert schema["properties"]["value"]["description"] == "In cents"


def test_the_bound_of_a_date_is_told_in_words():
    schema = ChatResponseFormat.for_json_schema(Annotated[datetime.date, at.Ge(datetime.date(2025, 1, 1))]).schema

    assert schema["description"] == "Must be at least 2025-01-01."


@pytest.mark.parametrize(
    ("annotation", "named"),
    [
        (Annotated[str, Field(gt=0)], "Gt"),
        (Annotated[int, at.MinLen(1)], "MinLen"),
        (Annotated[int, Field(pattern="a")], "pattern"),
        (Annotated[datetime.datetime, at.Timezone(datetime.UTC)], "Timezone"),
        (Annotated[str, msgspec.Meta(gt=0)], r"Meta\(gt=0\)"),
        (Annotated[Line | int, Field(discriminator="cents")], "discriminator"),
    ],
)
def test_a_constraint_that_would_not_be_enforced_is_refused_by_name(annotation, named):
    with pytest.raises(ConfigurationError, match=named):
        AIFunctionFactory.create(tool_taking(annotation, []))


def test_a_pydantic_that_accepts_unknown_fields_is_refused(monkeypatch):
    monkeypatch.setattr(pydantic, "VERSION", "2.11.9")
    with pytest.raises(ConfigurationError, match=r"pydantic 2\.12"):
        AIFunctionFactory.create(tool_taking(Cat, []))


def test_structured_output_is_held_to_its_constraints():
    with pytest.raises(StructuredOutputError, match=r"\$\.parts\[0\]\.cents.*greater than 0"):
        AgentResponse('{"cents": 1, "parts": [{"cents": 0}]}').parse(Line)


async def test_a_field_gives_its_default_and_its_bounds():
    received = []

    def search(
        page: Annotated[int, Field(default=1)],
        query: str = Field(min_length=1),
        limit: int = Field(default=10, le=50),
        tags: list[str] = Field(default_factory=list),  # noqa: B008
    ):
        received.append((page, limit, tags))

    results = [await result_of(search, **given) for given in ({"query": "a"}, {}, {"query": "a", "limit": 51})]

    assert [result.is_error for result in results] == [False, True, True]
    assert received == [(1, 10, [])]


class Seat(enum.Enum):
    AISLE = "aisle"


class Booking(pydantic.BaseModel):
    day: datetime.date
    seat: Seat
    legs: tuple[int, ...] = ()
    bags: int = 0
    until: int | datetime.date = 0

    @pydantic.model_validator(mode="before")
    @classmethod
    def lower_the_keys(cls, data):
        return {key.lower(): value for key, value in data.items()}


async def test_a_model_with_a_before_validator_takes_json_and_stays_strict():
    booked, given = [], {"Day": "2025-03-01", "seat": "aisle", "legs": [1], "until": "2025-03-01"}
    book = tool_taking(Booking, booked)

    results = [await result_of(book, value=given | more) for more in ({}, {"bags": "1"}, {"Day": 0}, {"x": 1})]

    assert [result.is_error for result in results] == [False, True, True, True]
    day = datetime.date(2025, 3, 1)
    assert booked == [Booking(day=day, seat=Seat.AISLE, legs=(1,), until=day)]


def test_a_validator_that_trips_over_the_data_gives_a_clear_error():
    with pytest.raises(StructuredOutputError, match="validator could not read it"):
        AgentResponse("[1]").parse(Booking)


class Cursor:
    def __init__(self, connection):
        self._password = "hunter2"

    def __str__(self):
        return "an open cursor"


class Unprintable(Cursor):
    def __str__(self):
        raise RuntimeError


class Array:
    def __array__(self): ...

    def tolist(self):
        return [1, 2]


def tangle():
    both = []
    both += [both, both]
    return both


@pytest.mark.parametrize(
    ("make", "heard"),
    [
        (lambda: {"region": "north", "mean": math.nan}, '{"region": "north", "mean": "nan"}'),
        (lambda: {"saved_to": Path("may.csv")}, '{"saved_to": "may.csv"}'),
        (lambda: [Cursor(None), Unprintable(None)], '["an open cursor", "<Unprintable>"]'),
        (lambda: {(1, 2): Array()}, '{"(1, 2)": [1, 2]}'),
        (lambda: {"a": 1}.values(), "[1]"),
        (lambda: (each for each in "ab"), '["a", "b"]'),
        (lambda: [pydantic.SecretStr("hunter2"), 1j], '["**********", "1j"]'),
        (lambda: "half \ud83d", "half ?"),
        (lambda: 10**5000, "<int>"),
        (tangle, '["...", "..."]'),
    ],
)
async def test_whatever_a_tool_returns_reaches_the_model(make, heard):
    def report():
        return make()

    assert await result_of(report) == FunctionResultContent("call_1", heard)


async def test_a_quoted_return_type_need_not_exist():
    def stock(item: "str") -> "Mapping[str, int]":
        return {item: 3}

    assert (await result_of(stock, item="A1")).result == '{"A1": 3}'


@pytest.mark.skipif(sys.version_info < (3, 14), reason="Annotations are lazy from Python 3.14.")
async def test_a_lazy_return_type_need_not_exist():
    def stock(item: str) -> Mapping[str, int]:
        return {item: 3}

    assert (await result_of(stock, item="A1")).result == '{"A1": 3}'
