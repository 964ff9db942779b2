import copy
import dataclasses
import enum
import json
import pickle
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, NamedTuple, NotRequired, TypedDict, TypeVar
from uuid import UUID

import attrs
import pydantic
import pytest

from agent_workflows._json_values import JsonTypeError, JsonValueError, from_json, json_schema, parse_json, to_json
from agent_workflows._secret import SecretString

T = TypeVar("T")


class Colour(enum.Enum):
    RED = "red"


@attrs.frozen
class Attrs:
    count: int = attrs.field(validator=attrs.validators.ge(0))


@dataclasses.dataclass
class Data:
    count: "int"


class Model(pydantic.BaseModel):
    count: int


class Named(NamedTuple):
    count: int


class Typed(TypedDict):
    count: int
    note: "NotRequired[str]"


class Plain:
    def __init__(self, count: int):
        self.count = count

    def __eq__(self, other):
        return self.count == other.count


@attrs.define
class Tree:
    name: Annotated[str, "What it is called"]
    children: list["Tree"] = attrs.field(factory=list)


@dataclasses.dataclass
class Box(Generic[T]):
    items: list[T]


class Outer(pydantic.BaseModel):
    inner: Model
    ratio: float = 0.0
    key: pydantic.SecretStr | None = None


CLASSES = [Attrs, Data, Model, Named, Typed, Plain]


@pytest.mark.parametrize(
    ("annotation", "data", "value"),
    [
        *[(kind, {"count": 1}, kind(count=1)) for kind in CLASSES],
        (Decimal | str, "1.10", "1.10"),
        (Decimal, "1.10", Decimal("1.10")),
        (float, 5, 5.0),
        (float | int, 5, 5),
        (None, None, None),
        (Colour | None, "red", Colour.RED),
        (Literal[1, True], True, True),
        (UUID, str(UUID(int=1)), UUID(int=1)),
        (datetime, "2026-01-02T03:04:05Z", datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)),
        (bytes, "AAE=", b"\0\1"),
        (tuple[int, date], [1, "2026-01-02"], (1, date(2026, 1, 2))),
        (tuple[int, ...], [1, 2], (1, 2)),
        (frozenset[str], ["a", "b"], frozenset("ab")),
        (Sequence[Attrs], [{"count": 1}], [Attrs(1)]),
        (Mapping[int, Colour], {"1": "red"}, {1: Colour.RED}),
        (Attrs | Tree, {"name": "a", "children": [{"name": "b", "children": []}]}, Tree("a", [Tree("b")])),
        (Box[Colour], {"items": ["red"]}, Box([Colour.RED])),
        (object, {"a": [1, None]}, {"a": [1, None]}),
    ],
)
def test_a_value_goes_both_ways(annotation, data, value):
    built = from_json(annotation, data)
    assert (built, type(built)) == (value, type(value))
    assert to_json(value) == data
    json.dumps(json_schema(annotation))


@pytest.mark.parametrize("kind", CLASSES)
@pytest.mark.parametrize(
    ("data", "path"),
    [
        ({"count": "5"}, "$[0].count"),
        ({"count": True}, "$[0].count"),
        ({"count": 1.5}, "$[0].count"),
        ({}, "$[0].count"),
        ({"count": 1, "cuont": 2}, "$[0].cuont"),
        (3, "$[0]"),
    ],
)
def test_every_kind_of_class_is_strict_and_names_the_field(kind, data, path):
    with pytest.raises(JsonValueError) as caught:
        from_json(list[kind] | None, [data])
    assert caught.value.path == path


@pytest.mark.parametrize(
    ("annotation", "data"),
    [
        (str, 1.1),
        (float, True),
        (Any, float("nan")),
        (Decimal, "NaN"),
        (Literal[1], True),
        (Colour, "RED"),
        (tuple[int, int], [1]),
        (list[str], "ab"),
        (Attrs, {"count": -1}),
        (dict[int, int], {"x": 1}),
    ],
)
def test_what_does_not_fit_is_refused(annotation, data):
    with pytest.raises(JsonValueError):
        from_json(annotation, data)


@pytest.mark.parametrize(
    "value", [float("inf"), Outer(inner=Model(count=1), ratio=float("nan")), object(), len, {1: 1, "1": 2}, {(1,): 2}]
)
def test_what_has_no_json_form_is_refused(value):
    with pytest.raises(JsonValueError, match=r"\$\.at"):
        to_json({"at": value})


def test_cycles_and_deep_nesting_are_refused():
    cycle = []
    cycle.append(cycle)
    with pytest.raises(JsonValueError, match="64 levels"):
        to_json(cycle)
    with pytest.raises(JsonValueError):
        parse_json("[" * 100_000)


@pytest.mark.parametrize("annotation", [Callable[[], int], complex, type[int]])
def test_a_type_without_a_json_form_has_no_schema(annotation):
    with pytest.raises(JsonTypeError):
        json_schema(annotation)


def test_a_schema_has_descriptions_and_its_references_resolve():
    schema = json_schema(Tree)
    assert schema["properties"]["name"] == {"type": "string", "description": "What it is called"}
    assert (schema["required"], schema["additionalProperties"]) == (["name"], False)
    assert schema["properties"]["children"]["items"] == {"$ref": "#/$defs/Tree1"}
    assert schema["$defs"]["Tree1"]["properties"] == schema["properties"]
    schema = json_schema(list[Outer])
    assert schema["items"]["properties"]["inner"] == {"$ref": "#/$defs/Outer.Model"}
    assert "Outer.Model" in schema["$defs"]


def test_secrets_are_never_revealed():
    secret = from_json(SecretString, "hunter2")
    assert copy.deepcopy(secret).get_secret_value() == "hunter2"
    assert secret == SecretString("hunter2") != SecretString("other")
    assert "hunter2" not in f"{secret} {secret!r} {to_json([secret, Outer(inner=Model(count=1), key='hunter2')])}"
    with pytest.raises(TypeError):
        pickle.dumps(secret)


def test_pydantic_is_not_imported_for_other_types():
    code = "import sys, agent_workflows.agents as a; a.ChatResponseFormat.for_json_schema(a.ChatMessage); "
    subprocess.run([sys.executable, "-c", code + "assert 'pydantic' not in sys.modules"], check=True)
