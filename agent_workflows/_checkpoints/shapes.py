"""How an instance of each kind of class is taken apart into named values, and put together again.

Instances are rebuilt without `__init__`, so that converters and validators, which have run once, change nothing.
"""

import contextlib
import dataclasses
import enum
import functools
import inspect
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import attrs

from agent_workflows._errors import CheckpointMismatchError, ProtocolError
from agent_workflows._graph.annotations import resolve
from agent_workflows._graph.message_types import TypeSpec, is_of_type, type_name, value_type_name

Values = dict[str, Any]
_BOOKKEEPING = frozenset({"__orig_class__", "_attrs_cached_hash", "__dict__", "__weakref__"})
_set = object.__setattr__
_NO_INSTANCES, _IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 7, 1 << 8, 1 << 9

_PYDANTIC_SCALARS: dict[str, type] = {
    "_BaseUrl": str,
    "_BaseMultiHostUrl": str,
    "Url": str,
    "MultiHostUrl": str,
    "ByteSize": int,
    "PaymentCardNumber": str,
}


class Field(NamedTuple):
    annotation: TypeSpec
    # Takes the instance so far.
    default: Callable[[Any], Any] | None = None


class Shape:
    """Names that start with `$` hold what is not a field."""

    frozen = False

    def __init__(self, cls: type, fields: dict[str, Field]) -> None:
        self.cls = cls
        self.fields = fields
        # Stored once in a session, so that a later version of the class can tell what has changed.
        self.schema = {name: type_name(field.annotation) for name, field in fields.items()}

    def take_apart(self, value: Any) -> Values:
        raise NotImplementedError

    def watchable(self, value: Any) -> tuple[Any, tuple[str, ...]] | None:
        """The instance with the names of all its attributes, if it cannot change without one of those changing."""
        return None

    def put_together(self, values: Values, gained: dict[str, Field]) -> Any:
        raise NotImplementedError

    def load(self, values: Values, stored: dict[str, str] | None) -> Any:
        """Raises `CheckpointMismatchError` if the class has changed by more than a new field with a default."""
        if (stored is None or stored == self.schema) and values.keys() == self.fields.keys():
            return self.put_together(values, {})
        if "$value" in values:
            raise self.mismatch("was saved by a codec, which with_types no longer gives it")
        if "$member" in values or "$flags" in values:
            raise self.mismatch("is no longer an enum")
        had = self._fields_then(values, stored)
        if lost := had - self.fields.keys():
            raise self.mismatch(f"no longer has the field {min(lost)!r}")
        gained = {name: field for name, field in self.fields.items() if name not in had and name not in values}
        if required := [name for name, field in gained.items() if field.default is None]:
            raise self.mismatch(f"has a new field {required[0]!r} without a default")
        for name, then in (stored or {}).items():
            now = self.schema.get(name, then)
            if now != then and name in values and not _fits(values[name], self.fields[name].annotation):
                raise self.mismatch(f"now has field {name!r} as {now}, but it holds a {value_type_name(values[name])}")
        return self.put_together(values, gained)

    def _fields_then(self, values: Values, stored: dict[str, str] | None) -> set[str]:
        return {name for name in values if name[0] != "$"} | set(values.get("$unset", ()))

    def mismatch(self, change: str) -> CheckpointMismatchError:
        return CheckpointMismatchError(f"Class {self.cls.__qualname__} {change}.")


def _fits(value: object, annotation: TypeSpec) -> bool:
    try:
        return is_of_type(value, annotation)
    except ProtocolError:
        return True


def _hint(annotation: Any, owner: Any) -> TypeSpec:
    with contextlib.suppress(ProtocolError):
        return resolve(annotation, owner) or Any
    return Any


def _class_hint(cls: type, name: str, otherwise: Any = None) -> TypeSpec:
    for base in cls.__mro__:
        if name in (written := inspect.get_annotations(base)):
            return _hint(written[name], base)
    return _hint(otherwise, cls)


def _constant(value: object) -> Callable[[Any], Any]:
    return lambda _: value


def _made_by(factory: Callable[[], Any]) -> Callable[[Any], Any]:
    return lambda _: factory()


class _ObjectShape(Shape):
    def __init__(self, cls: type, fields: dict[str, Field]) -> None:
        super().__init__(cls, fields)
        members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
        cached = {name for name, member in members.items() if isinstance(member, functools.cached_property)}
        self._skipped = _BOOKKEEPING | cached
        self._slots = [name for name, member in members.items() if isinstance(member, types.MemberDescriptorType)]
        self._caches_hash = attrs.has(cls) and "_attrs_cached_hash" in getattr(
            getattr(cls.__init__, "__code__", None), "co_consts", ()
        ) + getattr(getattr(cls.__init__, "__code__", None), "co_names", ())

    def watchable(self, value: Any) -> tuple[Any, tuple[str, ...]] | None:
        names = (*getattr(value, "__dict__", ()), *self._slots)
        return (value, names) if all(name.isidentifier() and hasattr(value, name) for name in names) else None

    def attributes(self, value: Any) -> Values:
        found = dict(getattr(value, "__dict__", ()))
        for name in self._slots:
            with contextlib.suppress(AttributeError):
                found[name] = object.__getattribute__(value, name)
        if self._skipped.isdisjoint(found):
            return found
        return {name: each for name, each in found.items() if name not in self._skipped}

    def put_together(self, values: Values, gained: dict[str, Field]) -> Any:
        instance: Any = object.__new__(self.cls)
        values.pop("$unset", None)
        if "$more" in values:
            values.update(values.pop("$more"))
        for name, each in values.items():
            _set(instance, name, each)
        for name, field in gained.items():
            _set(instance, name, field.default and field.default(instance))
        if self._caches_hash:
            object.__setattr__(instance, "_attrs_cached_hash", None)
        return instance


class DataShape(_ObjectShape):
    """An attrs class or a dataclass."""

    def __init__(self, cls: type) -> None:
        if attrs.has(cls):
            fields = {f.name: Field(_class_hint(cls, f.name, f.type), _attrs_default(f)) for f in attrs.fields(cls)}
            self.frozen = cls.__setattr__ is _Frozen.__setattr__
            self._unsaved = [f.name for f in attrs.fields(cls) if f.metadata.get("agent_workflows.saved") is False]
        else:
            fields = {f.name: Field(_class_hint(cls, f.name), _dataclass_default(f)) for f in dataclasses.fields(cls)}
            # A subclass that is not decorated itself may set any attribute that is not a field.
            self.frozen = getattr(vars(cls).get("__dataclass_params__"), "frozen", False)
            self._unsaved = []
            if hasattr(cls, "__pydantic_fields__"):
                fields = {name: _pydantic_dataclass_field(cls, name, field) for name, field in fields.items()}
        super().__init__(cls, fields)
        self._only_fields = not cls.__dictoffset__ and fields.keys() >= set(self._slots) - self._skipped

    def take_apart(self, value: Any) -> Values:
        try:
            values = {name: getattr(value, name) for name in self.fields}
        except AttributeError:
            values = {name: getattr(value, name) for name in self.fields if hasattr(value, name)}
            values["$unset"] = [name for name in self.fields if name not in values]
        for name in self._unsaved:
            values[name] = None
        if self._only_fields or (not self._slots and value.__dict__.keys() <= self.fields.keys()):
            return values
        more = {name: each for name, each in self.attributes(value).items() if name not in self.fields}
        return values | {"$more": more} if more else values


@attrs.frozen
class _Frozen:
    pass


def _attrs_default(field: Any) -> Callable[[Any], Any] | None:
    default = field.default
    if default is attrs.NOTHING:
        return None
    if isinstance(default, attrs.Factory):  # type: ignore[arg-type]
        make = default.factory if default.takes_self else _made_by(default.factory)
    else:
        make = _constant(default)
    convert = field.converter
    return make if convert is None or isinstance(convert, attrs.Converter) else lambda instance: convert(make(instance))


def _dataclass_default(field: "dataclasses.Field[Any]") -> Callable[[Any], Any] | None:
    if field.default_factory is not dataclasses.MISSING:
        return _made_by(field.default_factory)
    return None if field.default is dataclasses.MISSING else _constant(field.default)


def _pydantic_dataclass_field(cls: Any, name: str, field: Field) -> Field:
    """Its default may be written as `pydantic.Field(...)`, which `dataclasses` takes for the value."""
    info = cls.__pydantic_fields__.get(name)
    if info is None:
        return field
    make = _pydantic_default(info)
    return field._replace(default=make and (lambda instance: make(getattr(instance, "__dict__", {}))))


class PlainShape(_ObjectShape):
    """Any other class, by its attributes. The parameters of `__init__` that it keeps stand in for fields."""

    def __init__(self, cls: type) -> None:
        fields: dict[str, Field] = {}
        init = cls.__init__  # type: ignore[misc]
        if isinstance(init, types.FunctionType):
            for name, parameter in inspect.signature(init).parameters.items():
                kept = next((each for each in (name, f"_{name}") if each in init.__code__.co_names), None)
                if kept is not None:
                    written = None if parameter.annotation is parameter.empty else parameter.annotation
                    default = None if parameter.default is parameter.empty else _constant(parameter.default)
                    fields[kept] = Field(_hint(written, init), default)
        super().__init__(cls, fields)

    def take_apart(self, value: Any) -> Values:
        values = self.attributes(value)
        if all(map(str.isidentifier, values)):
            return values
        odd = {name: values.pop(name) for name in list(values) if not name.isidentifier()}
        return values | {"$more": odd}

    def load(self, values: Values, stored: dict[str, str] | None) -> Any:
        is_unchanged = (stored is None or stored == self.schema) and values.keys() >= self.fields.keys()
        if is_unchanged and values.keys().isdisjoint(("$value", "$member", "$flags")):
            return self.put_together(values, {})
        return super().load(values, stored)

    def _fields_then(self, values: Values, stored: dict[str, str] | None) -> set[str]:
        if stored is None:
            return {name for name, field in self.fields.items() if name in values or field.default is None}
        return set(stored)


class NamedTupleShape(Shape):
    """A subclass of a named tuple can have attributes too."""

    def __init__(self, cls: Any) -> None:
        self.frozen = not cls.__dictoffset__
        defaults = {name: _constant(default) for name, default in cls._field_defaults.items()}
        super().__init__(cls, {name: Field(_class_hint(cls, name), defaults.get(name)) for name in cls._fields})

    def take_apart(self, value: Any) -> Values:
        values = dict(zip(self.fields, value, strict=True))
        if self.frozen:
            return values
        more = {name: each for name, each in vars(value).items() if not _is_cached(self.cls, name)}
        return values | {"$more": more} if more else values

    def put_together(self, values: Values, gained: dict[str, Field]) -> Any:
        values |= {name: field.default(None) for name, field in gained.items() if field.default}
        instance: Any = tuple.__new__(self.cls, [values[name] for name in self.fields])
        if not self.frozen:
            vars(instance).update(values.get("$more", ()))
        return instance


def _is_cached(cls: type, name: str) -> bool:
    return name in _BOOKKEEPING or isinstance(getattr(cls, name, None), functools.cached_property)


def _pydantic_default(info: Any) -> Callable[[Values], Any] | None:
    if info.is_required():
        return None
    return lambda values: info.get_default(call_default_factory=True, validated_data=values)


def _private_attributes(cls: Any, saved: Values, fields: Values) -> Values:
    """Those that were saved, and the defaults of the others."""
    private = dict(saved)
    for name, attribute in cls.__private_attributes__.items():
        if name in private:
            continue
        if getattr(attribute, "default_factory_takes_validated_data", False):
            private[name] = attribute.default_factory(fields | private)
        elif attribute.default_factory is not None:
            private[name] = attribute.default_factory()
        elif type(attribute.default).__name__ != "PydanticUndefinedType":
            private[name] = attribute.get_default()
    return private


class PydanticShape(Shape):
    def __init__(self, cls: Any) -> None:
        super().__init__(cls, {name: Field(f.annotation, _pydantic_default(f)) for name, f in cls.model_fields.items()})

    def take_apart(self, value: Any) -> Values:
        values = {name: value.__dict__[name] for name in self.fields if name in value.__dict__}
        others = {
            "$unset": [name for name in self.fields if name not in values],
            "$defaulted": sorted(values.keys() - value.__pydantic_fields_set__),
            "$more": getattr(value, "__pydantic_extra__", None),
            "$private": getattr(value, "__pydantic_private__", None),
        }
        return values | {name: each for name, each in others.items() if each}

    def put_together(self, values: Values, gained: dict[str, Field]) -> Any:
        fields = {name: values[name] for name in self.fields if name in values}
        given = (fields.keys() | values.get("$more", {}).keys()) - set(values.get("$defaulted", ()))
        fields |= {name: field.default(fields) for name, field in gained.items() if field.default}
        cls: Any = self.cls
        instance = cls.__new__(cls)
        private = _private_attributes(cls, values.get("$private", {}), fields)
        state = {
            "__dict__": fields,
            "__pydantic_fields_set__": given,
            "__pydantic_extra__": values.get("$more", {} if cls.model_config.get("extra") == "allow" else None),
            "__pydantic_private__": private if cls.__pydantic_post_init__ else None,
        }
        for name, each in state.items():
            if not (
                cls.__pydantic_root_model__ and name in ("__pydantic_extra__", "__pydantic_private__") and not each
            ):
                object.__setattr__(instance, name, each)
        return instance


class EnumShape(Shape):
    frozen = True

    def take_apart(self, value: Any) -> Values:
        return {"$member": value.name} if value.name in value.__class__.__members__ else {"$flags": value.value}

    def load(self, values: Values, stored: dict[str, str] | None) -> Any:
        cls: Any = self.cls
        if values.keys().isdisjoint(("$member", "$flags")):
            raise self.mismatch("was not saved as an enum")
        try:
            return cls(values["$flags"]) if "$flags" in values else cls[values["$member"]]
        except (KeyError, ValueError):
            raise self.mismatch(f"no longer has the member {next(iter(values.values()), '')!r}") from None


class CustomShape(Shape):
    def __init__(self, cls: type, encode: Callable[[Any], Any], decode: Callable[[Any], Any]) -> None:
        super().__init__(cls, {})
        self._encode, self._decode = encode, decode

    @functools.cached_property
    def by_attributes(self) -> Shape | None:
        """For what was saved before the class had a codec."""
        return _shape_by_attributes(self.cls)

    def take_apart(self, value: Any) -> Values:
        return {"$value": self._encode(value)}

    def load(self, values: Values, stored: dict[str, str] | None) -> Any:
        if "$value" not in values:
            if self.by_attributes is None:
                raise self.mismatch("was saved by its attributes, and can no longer be built from them")
            return self.by_attributes.load(values, stored)
        try:
            return self._decode(values["$value"])
        except CheckpointMismatchError:
            raise
        except Exception as error:
            raise self.mismatch(f"could not be decoded from what was saved: {error!r}") from error


def _is_pydantic(cls: type) -> bool:
    return any(base.__name__ == "BaseModel" and base.__module__ == "pydantic.main" for base in cls.__mro__[1:])


def _is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_field_defaults")


def is_data_class(cls: type) -> bool:
    if issubclass(cls, enum.Enum):
        return bool(cls.__members__)
    return attrs.has(cls) or dataclasses.is_dataclass(cls) or _is_named_tuple(cls) or _is_pydantic(cls)


def _has_c_fields(cls: type) -> bool:
    """Finds a C class that has no `__new__` of its own, such as a lock."""
    written_in_c = not cls.__flags__ & _HEAP_TYPE or cls.__flags__ & (_NO_INSTANCES | _IMMUTABLE_TYPE)
    return bool(written_in_c) and cls.__basicsize__ > object.__basicsize__


def shape_of(cls: type) -> Shape | None:
    """None if the class needs a codec."""
    for base in cls.__mro__:
        if base.__module__.partition(".")[0] in ("pydantic", "pydantic_core") and base.__name__ in _PYDANTIC_SCALARS:
            return CustomShape(cls, functools.partial(_as_scalar, _PYDANTIC_SCALARS[base.__name__]), cls)
    return _shape_by_attributes(cls)


def _as_scalar(scalar: type, value: Any) -> Any:
    simple = scalar(value)
    if type(value)(simple) != value:
        raise ValueError("it would be read back as another value")
    return simple


def _shape_by_attributes(cls: type) -> Shape | None:
    """None if instances hold something that is not in their attributes."""
    if issubclass(cls, enum.Enum):
        return EnumShape(cls, {})
    if _is_named_tuple(cls):
        return NamedTupleShape(cls)
    if _is_pydantic(cls):
        return PydanticShape(cls)
    # Only a class written in Python, on top of nothing but `object`, has no state of its own in C.
    maker: Any = next(base for base in cls.__mro__ if not isinstance(base.__new__, types.FunctionType))
    if maker.__new__ is not object.__new__ or any(map(_has_c_fields, cls.__mro__[:-1])):
        return None
    return DataShape(cls) if is_data_class(cls) else PlainShape(cls)
