"""Which classes a workflow's checkpoints may hold, and the names that they are stored under."""

import contextlib
import enum
import re
import sys
import types
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, get_args, get_origin

import typing_extensions

from agent_workflows._checkpoints.shapes import CustomShape, Shape, is_data_class, shape_of
from agent_workflows._errors import CheckpointMismatchError, ProtocolError
from agent_workflows._graph.annotations import resolve
from agent_workflows._graph.bindings import ExecutorInstanceBinding, RequestPortBinding
from agent_workflows._graph.events import WorkflowEvent
from agent_workflows._graph.executor import AnyExecutor, is_library_class
from agent_workflows._graph.message_types import TypeSpec, alternatives, type_name
from agent_workflows._graph.requests import RequestPort, RequestPortInfo
from agent_workflows._graph.saved_types import Upgrade
from agent_workflows._graph.workflow import Workflow

_SHAPE = "__workflow_shape__"
_own_classes: dict[str, type] = {}


def stored_name(cls: type) -> str:
    """The library's own classes leave out their private modules, so that those are free to move."""
    return f"{'agent_workflows' if is_library_class(cls) else cls.__module__}:{cls.__qualname__}"


def _bare(name: str) -> str:
    return re.split(r"[:.]", name.split("[")[0])[-1] + "".join(name.partition("[")[1:])


def _package(module: str) -> str:
    return module.partition(".")[0]


def may_be_allowed(cls: type) -> bool:
    """Of the standard library's classes, only enums, named tuples and the like are saved by what they hold."""
    return _package(cls.__module__) not in sys.stdlib_module_names or is_data_class(cls)


class Registry:
    """Nothing is looked at until the first class is met, as many workflows save only standard values."""

    def __init__(self, workflow: Workflow) -> None:
        self._shapes: dict[type, tuple[str, Shape]] = {}
        self._by_name: dict[str, type] = {}
        # By identity, as an annotation need not be hashable.
        self._seen: dict[int, Any] = {}
        self._modules: set[str] = set()
        self._ports: dict[tuple[str, str], set[RequestPort[Any, Any]]] = {}
        self._executors: list[AnyExecutor] = []
        self._kinds: set[tuple[type, str]] = set()
        self._declared: list[TypeSpec] = []
        self._renamed: dict[str, type] = {}
        self.upgrades: dict[type, Upgrade] = {}
        # Other packages' modules that executors' modules import. They can be large, so they are searched last.
        self._imported: list[types.ModuleType] = []
        self._from_imported: set[type] = set()
        self.has_earlier_versions = workflow.version > 1
        me = weakref.proxy(self)  # each session has a registry, which should not be left for the collector
        ports = CustomShape(RequestPortInfo, lambda info: me._port_names(info), lambda names: me._port_info(names))
        self._allow(RequestPortInfo, ports)
        for each in workflow._family():
            for saved in each._types:
                if saved.encode and saved.decode:
                    self._allow(saved.cls, shape := CustomShape(saved.cls, saved.encode, saved.decode))
                    self._declared += _field_types(shape)
                if saved.upgrade:
                    self.upgrades.setdefault(saved.cls, saved.upgrade)
                self._renamed |= {_bare(name): saved.cls for name in saved.old_names}
                self._declared.append(saved.cls)
            for binding in each._bindings.values():
                if isinstance(binding, ExecutorInstanceBinding):
                    self._executors.append(binding.executor_instance)
                elif isinstance(binding, RequestPortBinding):
                    self._add_port(binding.port)

    def add_executor(self, executor: AnyExecutor) -> None:
        """Take in an executor that a factory has made."""
        if (kind := (type(executor), executor.id)) not in self._kinds:
            self._kinds.add(kind)
            self._executors.append(executor)

    def shape(self, cls: type) -> tuple[str, Shape] | None:
        """The stored name and shape of an allowed class."""
        if cls not in self._shapes and not self._allow_own(cls):
            self._catch_up()
        if cls not in self._shapes:
            self._walk([cls] if issubclass(cls, WorkflowEvent) else _subclasses(WorkflowEvent))
        if cls not in self._shapes:
            self._search_imported()
        return self._shapes.get(cls)

    def find(self, name: str) -> Shape:
        """By module and name, else by an old name, else by a name that is unique. Raises `CheckpointMismatchError`."""
        # The code of an earlier version may be kept beside this one's, old class and all.
        if self.has_earlier_versions and not name.startswith("agent_workflows:"):
            successor = self._renamed.get(_bare(name))
            if successor is not None and (found := self.shape(successor)) is not None:
                return found[1]
        if name not in self._by_name and not (name in _own_classes and self._allow_own(_own_classes[name])):
            self._catch_up()
        if name not in self._by_name and name.startswith("agent_workflows:"):
            loaded = [module for key, module in list(sys.modules.items()) if key.startswith("agent_workflows.")]
            named = [vars(module).get(name.partition(":")[2]) for module in loaded]
            named.append(getattr(sys.modules["agent_workflows"], name.partition(":")[2], None))  # imported on first use
            self._walk(cls for cls in named if isinstance(cls, type) and is_library_class(cls) and is_data_class(cls))
        if name not in self._by_name:
            self._walk(_subclasses(WorkflowEvent))
        if name not in self._by_name:
            self._search_imported()
        if name not in self._by_name:
            self._by_name[name] = self._moved(name)
        return self._shapes[self._by_name[name]][1]

    def current_names(self, text: str) -> str:
        """`text` with each old class name replaced."""
        if not self._renamed:
            return text
        return re.sub(r"\w+", lambda word: getattr(self._renamed.get(word[0]), "__name__", word[0]), text)

    def _allow_own(self, cls: type) -> bool:
        """The library's own classes are in every session's events, and need no search."""
        is_own = is_library_class(cls) and (issubclass(cls, WorkflowEvent) or is_data_class(cls))
        if not is_own or (shape := _shape_of(cls)) is None:
            return False
        self._allow(cls, shape)
        self._declared += [cls, *_field_types(shape)]
        _own_classes[stored_name(cls)] = cls
        return cls in self._shapes

    def _moved(self, name: str) -> type:
        bare = _bare(name)
        if self._renamed.get(bare) in self._shapes:
            return self._renamed[bare]
        alike = [cls for cls in self._shapes if cls.__name__ == bare and not is_library_class(cls)]
        alike = [cls for cls in alike if cls not in self._from_imported] or alike
        if len(alike) == 1:
            return alike[0]
        if alike:
            raise CheckpointMismatchError(
                f"Class {name} is gone, and several have its name: {', '.join(sorted(map(stored_name, alike)))}. "
                f"Say which it is with with_types(TheClass, old_names=[{bare!r}])."
            )
        raise CheckpointMismatchError(
            f"Class {name} is not one that this workflow allows. "
            f"Add it with with_types({bare}), or if it was renamed, with with_types(NewName, old_names=[{bare!r}])."
        )

    def _catch_up(self) -> None:
        executors, self._executors = self._executors, []
        named: list[Any] = []
        for executor in executors:
            with contextlib.suppress(ProtocolError):
                protocol = executor._get_protocol()
                self._declared += protocol.declared_types
                for port in protocol.ports.values():
                    self._add_port(port)
                for source in (*type(executor).__mro__, *executor._protocol_sources()):
                    named += self._named_near(source)
        declared, self._declared = self._declared, []
        self._walk(declared)
        self._walk(each for each in named if _is_class(each) and is_data_class(each))

    def _search_imported(self) -> None:
        modules, self._imported = self._imported, []
        before = set(self._shapes)
        members = [each for module in modules for each in list(vars(module).values())]
        self._walk(each for each in members if _is_class(each) and is_data_class(each))
        self._from_imported |= self._shapes.keys() - before

    def _named_near(self, source: Any) -> Iterator[Any]:
        """What a class or function can name: in its body or closure, its module, and its package's modules there."""
        module = getattr(source, "__module__", None) or ""
        is_own = module.startswith("agent_workflows.")
        if _package(module) in sys.stdlib_module_names or (is_own and isinstance(source, type)):
            return
        functions = [source]
        if isinstance(source, type):
            functions = list(vars(source).values())
            yield from functions
        for function in functions:
            for cell in (function.__closure__ or ()) if isinstance(function, types.FunctionType) else ():
                with contextlib.suppress(ValueError):
                    yield cell.cell_contents
        if module not in self._modules and not is_own:
            self._modules.add(module)
            names = getattr(sys.modules.get(module), "__dict__", None) or _globals_of(functions)
            for each in list(names.values()):
                yield each
                if isinstance(each, types.ModuleType) and _may_hold_users_classes(each):
                    if _package(each.__name__) == _package(module):
                        yield from list(vars(each).values())
                    else:
                        self._imported.append(each)

    def _walk(self, annotations: Iterable[TypeSpec]) -> None:
        """Allow the classes that annotations name, what their fields name, and the subclasses kept beside them."""
        waiting = list(annotations)
        for annotation in waiting:
            for each in alternatives(annotation):
                if isinstance(each, list) or id(each) in self._seen:
                    continue
                self._seen[id(each)] = each
                cls = get_origin(each) or each
                waiting += [type(part) if isinstance(part, enum.Enum) else part for part in get_args(each)]
                if cls is not each:
                    waiting.append(cls)
                elif typing_extensions.is_typeddict(cls):
                    with contextlib.suppress(ProtocolError):
                        waiting += [resolve(written, cls) for written in cls.__annotations__.values()]
                elif _is_class(cls) and may_be_allowed(cls):
                    if cls not in self._shapes and (shape := _shape_of(cls)) is not None:
                        self._allow(cls, shape)
                        waiting += _field_types(shape)
                    beside = reversed(type.__subclasses__(cls))
                    waiting += [sub for sub in beside if self._is_kept_beside(sub, cls)]

    def _is_kept_beside(self, subclass: type, base: type) -> bool:
        # Pydantic makes `Box[int]` when it is first used, so another process may not have it unless it is declared.
        if issubclass(base, WorkflowEvent) or "[" in subclass.__name__:
            return False
        return _package(subclass.__module__) == _package(base.__module__) or subclass.__module__ in self._modules

    def _allow(self, cls: type, shape: Shape) -> None:
        # Classes that a function defines anew on each call share a name. The first to be met keeps it.
        name = stored_name(cls)
        if self._by_name.setdefault(name, cls) is cls or issubclass(cls, WorkflowEvent):
            self._shapes[cls] = (name, shape)

    def _add_port(self, port: RequestPort[Any, Any]) -> None:
        self._ports.setdefault((type_name(port.request), type_name(port.response)), set()).add(port)
        self._declared += [port.request, port.response]

    def port_like(self, port_id: str, request: str, response: str) -> RequestPortInfo:
        """For a port that may be gone: with the types of any that has those names, or else with `object`."""
        self._catch_up()
        for port in self._ports.get((self.current_names(request), self.current_names(response)), ()):
            return RequestPortInfo(port.request, port.response, port_id)
        return RequestPortInfo(object, object, port_id)

    def _port_names(self, info: RequestPortInfo) -> list[str]:
        names = [info.port_id, type_name(info.request_type), type_name(info.response_type)]
        self._port_info(names)
        return names

    def _port_info(self, names: list[str]) -> RequestPortInfo:
        port_id, request, response = names[0], self.current_names(names[1]), self.current_names(names[2])
        if not any(port.id == port_id for port in self._ports.get((request, response), ())):
            self._catch_up()
        for port in self._ports.get((request, response), ()):
            if port_id == port.id or port_id.endswith(f".{port.id}"):
                return RequestPortInfo(port.request, port.response, port_id)
        if self.has_earlier_versions and request == response == type_name(object):  # as a migration leaves them
            return RequestPortInfo(object, object, port_id)
        raise CheckpointMismatchError(
            f"The workflow has no port {port_id!r} from {request} to {response}. "
            "If a class was renamed, say so with with_types(NewName, old_names=['OldName'])."
        )


def _field_types(shape: Shape) -> list[TypeSpec]:
    described = shape.by_attributes if isinstance(shape, CustomShape) else shape
    return [field.annotation for field in described.fields.values()] if described else []


def _is_class(value: object) -> bool:
    return issubclass(type(value), type)


def _shape_of(cls: type) -> Shape | None:
    """Worked out once for each class, and kept on it so that the two die together."""
    if _SHAPE not in vars(cls):
        shape = shape_of(cls)
        try:
            type.__setattr__(cls, _SHAPE, shape)
        except TypeError:
            return shape
    known: Shape | None = vars(cls)[_SHAPE]
    return known


def _subclasses(base: type) -> list[type]:
    """Newest first."""
    found = [base]
    for cls in found:
        found += reversed(type.__subclasses__(cls))
    return found


def _globals_of(members: list[Any]) -> dict[str, Any]:
    """For a module that was run without being imported."""
    return next((each.__globals__ for each in members if isinstance(each, types.FunctionType)), {})


def _may_hold_users_classes(module: types.ModuleType) -> bool:
    package = _package(module.__name__)
    return package not in sys.stdlib_module_names and package != "agent_workflows"
