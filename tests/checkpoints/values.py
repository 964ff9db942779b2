"""Random values of every kind that can be saved, and a comparison that sees what `==` does not."""

import collections
import dataclasses
import datetime as dt
import decimal
import enum
import fractions
import functools
import pathlib
import uuid
import zoneinfo
from typing import Any, Generic, NamedTuple, TypeVar

import attrs
import pydantic

from agent_workflows import agents

T = TypeVar("T")


@attrs.define
class Slotted:
    item: Any
    _hidden: int = attrs.field(default=1, alias="secret_name")
    doubled: int = attrs.field(default=1, converter=lambda number: number * 2)


@attrs.frozen(cache_hash=True)
class Hashed:
    item: Any


@attrs.frozen(slots=False, cache_hash=True)
class HashedWithDict:
    item: Any


@dataclasses.dataclass
class Data:
    item: Any
    derived: int = dataclasses.field(init=False, default=0)

    def __post_init__(self):
        self.derived += 1
        self.not_a_field = "kept"

    @functools.cached_property
    def cached(self):
        return object()


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    item: Any


class Colour(enum.StrEnum):
    RED = "r"
    BLUE = "b"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Level(enum.IntEnum):
    LOW = 1


class Pair(NamedTuple):
    left: Any
    right: Any = 0


class Model(pydantic.BaseModel, extra="allow"):
    item: Any = pydantic.Field(alias="Item")
    defaulted: int = 3
    doubled: int = 1
    _private: Any = pydantic.PrivateAttr(default_factory=list)

    @pydantic.field_validator("doubled")
    @classmethod
    def double(cls, number):
        return number * 2


class Box(pydantic.BaseModel, Generic[T]):
    item: T


class Numbers(pydantic.RootModel[list[int]]):
    pass


class Stamped(pydantic.BaseModel, frozen=True):
    at: dt.datetime


class Plain:
    def __init__(self, item, count=0):
        self.item = item
        self._count = count


class PlainSlots:
    __slots__ = ("item", "unset")

    def __init__(self, item):
        self.item = item


class Tagged(str):
    """It has state outside its attributes, so it needs a codec."""


CLASSES = [Slotted, Hashed, HashedWithDict, Data, Frozen, Colour, Access, Level, Pair, Model, Box[int], Numbers]


def allow(builder):
    return builder.with_types(CLASSES, Stamped, Plain, PlainSlots).with_types(Tagged, encode=str, decode=Tagged)


_CALL = agents.FunctionCallContent("call-1", "pay", {"amount": 5})
_APPROVAL = agents.ToolApprovalRequestContent("request-1", _CALL)
_MESSAGE = agents.ChatMessage(
    "assistant",
    [
        "text",
        agents.DataContent(b"\0\xff", "image/png"),
        _CALL,
        agents.FunctionResultContent("call-1", {"ok": True}),
        agents.ErrorContent("oops"),
        agents.UsageContent(agents.UsageDetails(1, 2, 3)),
        _APPROVAL,
        _APPROVAL.create_response(True, arguments={"amount": 4}),
    ],
    message_id="m-1",
    created_at=dt.datetime(2024, 1, 2, tzinfo=dt.UTC),
)
HASHABLE = [
    *(None, True, False, 0, 1, -1, 2**53, 2**53 + 1, -(2**63) - 1, 2**64, 10**5000),
    *(0.0, -0.0, 1.0, 0.1, 1e300, 5e-324, float("nan"), float("inf"), float("-inf"), complex(1, float("inf"))),
    *("", "\0", "漢字 🎉", "\ud800", "\ud83d\ude00", "$type", "$bytes", '"\\\r\n\u2028', "x" * 300),
    *(b"", b"\0\xff", range(1, 10**20, 3), fractions.Fraction(1, 3), uuid.UUID(int=7)),
    *map(decimal.Decimal, ["1.10", "-0", "NaN", "1E+400"]),
    *(pathlib.Path("a/b"), pathlib.PurePosixPath("/a\udcff"), pathlib.PureWindowsPath("C:/a")),
    *(dt.date.min, dt.time(1, 2, 3, 4, dt.UTC), dt.timedelta(-1, 2, 3), dt.datetime.max),
    dt.datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=zoneinfo.ZoneInfo("Europe/Berlin")),
    dt.datetime(2024, 1, 1, tzinfo=dt.timezone(dt.timedelta(hours=-3, seconds=1), "named")),
    *(Colour.RED, Level.LOW, Access.READ, Access.READ | Access.WRITE, Access(0), Tagged("tagged"), _MESSAGE),
]
UNHASHABLE = [
    *(bytearray(b"ab"), Box[int](item=1), Numbers([1, 2]), collections.Counter("aab"), {"$type": "x", "$bytes": "y"}),
    agents.AgentSession([_MESSAGE], [_APPROVAL], [], {"a": [1]}),
    agents.AgentResponse([_MESSAGE], finish_reason=agents.ChatFinishReason.STOP, agent_id="a"),
    agents.AgentResponseUpdate(agents.ChatRole.USER, "hi"),
    agents.ChatResponse([_MESSAGE]),
]


def hashable(random, depth):
    if depth <= 0 or random.random() < 0.6:
        return random.choice(HASHABLE)
    make = random.choice([Hashed, HashedWithDict, Frozen, Pair, lambda x: (x, 1), lambda x: frozenset([x, 1])])
    return make(hashable(random, depth - 1))


def _model(item):
    model = Model(Item=item, doubled=2, extra=item)
    model._private = item
    return model


def any_value(random, depth=4):
    if depth <= 0 or random.random() < 0.2:
        return random.choice(HASHABLE + UNHASHABLE)
    if random.random() < 0.4:
        return random.choice([Slotted, Data, Frozen, Pair, Plain, PlainSlots, _model])(any_value(random, depth - 1))
    size = random.choice([0, 1, 2, 3, 9])
    items = [any_value(random, depth - 1 - size // 9) for _ in range(size)]
    keys = [hashable(random, 2) for _ in items]
    mapping = dict(zip(keys, items, strict=True))
    sequences = [items, tuple(items), collections.deque(items, 20), set(keys), frozenset(keys)]
    mappings = [mapping, collections.OrderedDict(mapping), collections.defaultdict(list, mapping)]
    return random.choice(sequences + mappings)


def exact(value):
    """Equal for two values only if they have the same classes, order, signs, zones and hidden attributes."""
    kind = type(value)
    if isinstance(value, dict):
        return kind, getattr(value, "default_factory", None), [(exact(k), exact(v)) for k, v in value.items()]
    if isinstance(value, list | tuple | collections.deque):
        return kind, getattr(value, "maxlen", None), [exact(item) for item in value]
    if isinstance(value, set | frozenset):
        return kind, sorted(repr(exact(item)) for item in value)
    if isinstance(value, pydantic.BaseModel):
        return kind, exact([vars(value), value.model_fields_set, value.model_extra, value.__pydantic_private__])
    if attrs.has(kind):
        return kind, exact(attrs.astuple(value, recurse=False))
    if kind in (Frozen, PlainSlots):
        return kind, exact(value.item), hasattr(value, "unset")
    if kind in (Data, Plain):
        return kind, exact(dict(sorted(vars(value).items())))
    return kind, hex(value) if kind is int else repr(value)
