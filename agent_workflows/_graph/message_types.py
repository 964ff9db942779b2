"""What an annotation accepts at run time, and which of several accepts a value most closely."""

import functools
import types
import typing
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Generic, Literal, TypeVar, get_args, get_origin

import typing_extensions

from agent_workflows._errors import ProtocolError

T = TypeVar("T")

# A class, a union, `list[T]` and so on. Python cannot spell this type yet.
TypeSpec = Any

_ALIASES = (typing_extensions.TypeAliasType, getattr(typing, "TypeAliasType", typing_extensions.TypeAliasType))
_STANDARD_MODULES = ("builtins", "collections", "collections.abc")
# Two annotations are compared this far into their elements, and no further, because an alias may name itself.
_COMPARED_DEPTH = 5


def alternatives(annotation: TypeSpec) -> list[TypeSpec]:
    """Flatten unions, and see through aliases and other wrappers that mean nothing at run time."""
    if type(annotation) is type and annotation is not Any:
        return [annotation]
    origin: Any = get_origin(annotation)
    if origin is typing.Union or origin is types.UnionType:
        return [each for member in get_args(annotation) for each in alternatives(member)]
    if origin is typing.Annotated:
        return alternatives(get_args(annotation)[0])
    if isinstance(origin, _ALIASES):
        supplied = dict(zip(origin.__type_params__, get_args(annotation), strict=False))
        return alternatives(substitute(origin.__value__, supplied) or object)
    if isinstance(annotation, _ALIASES):
        return alternatives(annotation.__value__)
    if isinstance(annotation, typing.NewType):
        return alternatives(annotation.__supertype__)
    if isinstance(annotation, TypeVar):
        allowed = annotation.__constraints__ or [annotation.__bound__ or object]
        return [each for member in allowed for each in alternatives(member)]
    if annotation is Any:
        return [object]
    return [types.NoneType if annotation is None else annotation]


def substitute(annotation: TypeSpec, supplied: Mapping[Any, TypeSpec]) -> TypeSpec | None:
    """Fill in type variables. One that is not supplied becomes `Any`, or None if it is the whole annotation."""
    if isinstance(annotation, TypeVar):
        return supplied.get(annotation)
    if get_origin(annotation) is not None and (parameters := getattr(annotation, "__parameters__", ())):
        return annotation[tuple(supplied.get(each, Any) for each in parameters)]
    return annotation


def type_name(annotation: TypeSpec) -> str:
    """Spell an annotation without modules, the same however it was written."""
    if type(annotation) is type and annotation is not Any and annotation is not types.NoneType:
        return annotation.__name__
    names = []
    for each in alternatives(annotation):
        origin: Any = get_origin(each)
        arguments = get_args(each)
        if origin is Literal:
            names.append(f"Literal[{', '.join(map(repr, arguments))}]")
        elif isinstance(origin, type) and arguments:
            names.append(f"{origin.__name__}[{', '.join(map(_argument_name, arguments))}]")
        else:
            names.append("None" if each is types.NoneType else getattr(origin or each, "__name__", str(each)))
    return " | ".join(sorted(set(names), key=lambda name: (name == "None", name)))


def _argument_name(argument: object) -> str:
    # An alias is not spelt out, because it may name itself.
    members = get_args(argument) if get_origin(argument) in (typing.Union, types.UnionType) else [argument]
    aliased = any(isinstance(get_origin(each) or each, _ALIASES) for each in members)
    return "..." if aliased or argument is ... or isinstance(argument, list) else type_name(argument)


def value_type_name(value: object) -> str:
    """Name a value's class, and a list's element classes too, since routing looks at them."""
    if type(value) is list and value:
        return f"list[{' | '.join(sorted({type(item).__name__ for item in value}))}]"
    return type_name(type(value))


def contrast(wanted: TypeSpec, value: object) -> tuple[str, str]:
    """The names of an annotation and of the class of a value that does not fit it."""
    return type_name(wanted), misfit_name(value, alternatives(wanted))


def misfit_name(value: object, wanted: Iterable[TypeSpec]) -> str:
    """`value_type_name`, with the modules if one of the wanted classes has the same name."""
    name, kind = value_type_name(value), type(value)
    twins = [each for each in wanted if isinstance(each, type) and each is not kind and each.__name__ == name]
    if not twins:
        return name
    if twins[0].__module__ == kind.__module__:
        return f"{name} (another class of that name in {kind.__module__}: it was defined twice)"
    return f"{name} (that of {kind.__module__}, where that of {twins[0].__module__} is wanted)"


class Pattern:
    """One alternative of an annotation: a class, and perhaps a demand on what its instances hold."""

    def __init__(self, annotation: TypeSpec) -> None:
        origin: Any = get_origin(annotation)
        arguments = get_args(annotation)
        self.annotation = annotation
        self.literals = arguments if origin is Literal else None
        self.cls: type = object if self.literals else origin or annotation
        if typing_extensions.is_typeddict(self.cls):
            self.cls = dict
        try:
            issubclass(int, self.cls)
        except TypeError:
            raise ProtocolError(
                f"{annotation!r} cannot be checked at run time. Use a class, a union of classes or list[T]."
            ) from None
        holds = self.cls.__module__ in _STANDARD_MODULES and issubclass(self.cls, Iterable)
        self._positional = self.cls is tuple and bool(arguments) and arguments[-1] is not ...
        self._arguments = [argument for argument in arguments if argument is not ...] if holds else []
        self._parts: list[TypeSet] | None = None
        self.by_class_alone = not (self.literals or self._arguments)

    @property
    def parts(self) -> "list[TypeSet]":
        # Built on demand, because an alias may name itself. A name left unresolved demands nothing.
        if self._parts is None:
            self._parts = [TypeSet([_resolved_or_object(argument)]) for argument in self._arguments]
        return self._parts

    def distance(self, cls: type) -> float | None:
        """How far up the bases of `cls` this pattern lies, or None if no instance can match."""
        if self.literals:
            return -1 if any(type(literal) is cls for literal in self.literals) else None
        bases = cls.__mro__
        if cls is bool and self.cls in (int, float):
            return None
        if self.cls in bases:
            return bases.index(self.cls)
        if self._arguments and issubclass(cls, str | bytes):
            return None
        if issubclass(cls, self.cls) or (self.cls is float and issubclass(cls, int)):
            return len(bases) - 1.5
        return None

    def holds(self, value: Any) -> bool:
        """Whether the contents fit, given that the class does."""
        if self.literals:
            return any(type(literal) is type(value) and literal == value for literal in self.literals)
        if self.by_class_alone or not isinstance(value, Collection):
            return True
        parts = self.parts
        if self._positional:
            return len(value) == len(parts) and all(part.accepts(item) for part, item in zip(parts, value, strict=True))
        if isinstance(value, Mapping) and len(parts) == 2:
            return parts[0].accepts_each(value) and parts[1].accepts_each(value.values())
        return parts[0].accepts_each(value)

    def within(self, other: "Pattern", depth: int = 0) -> bool:
        """Whether `other` accepts all that this accepts."""
        if self.literals:
            return all(other.distance(type(each)) is not None and other.holds(each) for each in self.literals)
        if other.literals or other.distance(self.cls) is None:
            return False
        if other.by_class_alone or depth == _COMPARED_DEPTH:
            return True
        return len(self.parts) == len(other.parts) and all(
            any(mine.within(theirs, depth + 1) for theirs in their_part.patterns)
            for my_part, their_part in zip(self.parts, other.parts, strict=True)
            for mine in my_part.patterns
        )

    def overlaps(self, other: "Pattern", depth: int = 0) -> bool:
        """Whether one value could plausibly match both."""
        if self.literals or other.literals:
            return self.within(other) or other.within(self) or bool(self.literals and other.literals)
        if other.distance(self.cls) is None and self.distance(other.cls) is None:
            return False
        pairs = zip(self.parts, other.parts, strict=False)
        return depth == _COMPARED_DEPTH or all(mine.overlaps(theirs, depth + 1) for mine, theirs in pairs)


def _resolved_or_object(argument: TypeSpec) -> TypeSpec:
    try:
        for each in alternatives(argument):
            Pattern(each)
    except ProtocolError:
        return object
    return argument


class TypeTable(Generic[T]):
    """Maps patterns to entries, and finds the closest for a value."""

    def __init__(self, rows: Iterable[tuple[Pattern, T]]) -> None:
        self.rows = list(rows)
        # The classes whose entry does not depend on the value.
        self.settled: dict[type, T | None] = {}
        self._candidates: dict[type, list[tuple[Pattern, T]]] = {}

    def find(self, value: object) -> T | None:
        cls = type(value)
        if cls in self.settled:
            return self.settled[cls]
        candidates = self._candidates.get(cls)
        if candidates is None:
            near = [(row[0].distance(cls), row) for row in self.rows]
            ranked = sorted(((far, row) for far, row in near if far is not None), key=lambda pair: pair[0])
            candidates = self._candidates[cls] = [row for _, row in ranked]
            if all(pattern.by_class_alone for pattern, _ in candidates):
                self.settled[cls] = _closest(candidates)
        fitting = [row for row in candidates if row[0].holds(value)]
        if len(fitting) > 1 and isinstance(value, Collection) and not len(value) and fitting[0][0].parts:
            return next(row[1] for row in self.rows if row in fitting and row[0].parts)
        return _closest(fitting)


def _closest(rows: Sequence[tuple[Pattern, T]]) -> T | None:
    if not rows:
        return None
    best = rows[0]
    for row in rows[1:]:
        if row[0].within(best[0]) and not best[0].within(row[0]):
            best = row
    return best[1]


class TypeSet(TypeTable[bool]):
    """A union of annotations."""

    def __init__(self, annotations: Iterable[TypeSpec]) -> None:
        self.annotations = tuple(dict.fromkeys(flattened(annotations)))
        self.patterns = [Pattern(each) for each in self.annotations]
        super().__init__((pattern, True) for pattern in self.patterns)

    def accepts(self, value: object) -> bool:
        return self.settled.get(type(value)) or self.find(value) is not None

    def accepts_each(self, values: Collection[object]) -> bool:
        if all(self.settled.get(cls) for cls in set(map(type, values))):
            return True
        return all(map(self.accepts, values))

    def overlaps(self, other: "TypeSet", depth: int = 0) -> bool:
        if self is other and self.patterns:
            return True
        return any(mine.overlaps(theirs, depth) for mine in self.patterns for theirs in other.patterns)

    def __str__(self) -> str:
        return ", ".join(map(type_name, self.annotations)) or "nothing"


# Executors of one kind share these, and with them what has been worked out about each class of message.


@functools.lru_cache(1024)
def shared_set(*flat: TypeSpec) -> TypeSet:
    return TypeSet(flat)


@functools.lru_cache(1024)
def shared_positions(*flat: TypeSpec) -> TypeTable[int]:
    """Finds the position of the annotation that accepts a value most closely."""
    return TypeTable((Pattern(each), position) for position, each in enumerate(flat))


def flattened(annotations: Iterable[TypeSpec]) -> list[TypeSpec]:
    return [each for annotation in annotations for each in alternatives(annotation)]


_type_sets: dict[TypeSpec, TypeSet] = {}


def is_of_type(value: object, annotation: TypeSpec) -> bool:
    """`isinstance` by the rules of routing."""
    if type(value) is annotation:
        return True
    try:
        known = _type_sets.get(annotation)
    except TypeError:  # an annotation with unhashable metadata
        return TypeSet([annotation]).accepts(value)
    if known is None:
        if len(_type_sets) > 1024:
            _type_sets.clear()
        known = _type_sets[annotation] = TypeSet([annotation])
    return known.accepts(value)
