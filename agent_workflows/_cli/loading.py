"""Finds the workflow that `module:factory`, `file.py:factory` or `flow.yaml` names, and the services for it."""

import contextlib
import importlib
import importlib.util
import inspect
import os
import re
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from agent_workflows import Workflow
from agent_workflows._cli import declarative
from agent_workflows._cli.exits import UserError, in_brief
from agent_workflows._cli.terminal import prints_aside
from agent_workflows._front_ends.workflows import registered_name

WORKFLOW_VARIABLE = "AGENT_WORKFLOWS_WORKFLOW"
SERVICES_VARIABLE = "AGENT_WORKFLOWS_SERVICES"


class Loaded(NamedTuple):
    factory: Callable[[], Workflow]
    workflow: Workflow

    @property
    def name(self) -> str:
        return registered_name(self.workflow)


def load(reference: str | None, *, to_run: bool = True) -> Loaded:
    """A YAML file that is not `to_run` needs none of its agents or handlers."""
    if not reference:
        raise UserError(
            f"Name the workflow as module:factory, file.py:factory or flow.yaml, or set {WORKFLOW_VARIABLE}."
        )
    if declarative.is_definition(reference):
        defined = declarative.build(reference, to_run=to_run)
        return Loaded(lambda: defined, defined)
    with _loading(reference):
        factory = _factory(reference, "builds a workflow")
        workflow = factory()
    if not isinstance(workflow, Workflow):
        raise UserError(f"{reference} returned {type(workflow).__name__}. It must return the builder's build().")
    return Loaded(factory, workflow)


@contextlib.asynccontextmanager
async def open_services(reference: str | None) -> AsyncIterator[Mapping[Any, object] | None]:
    """What `--services` names, which is entered on the loop that handlers run on."""
    if not reference:
        yield None
        return
    wanted = "returns an async context manager, which yields the services by class"
    async with contextlib.AsyncExitStack() as stack:
        with _loading(reference):
            manager = _factory(reference, wanted)()
            is_manager = isinstance(manager, contextlib.AbstractAsyncContextManager)
            services = await stack.enter_async_context(manager) if is_manager else None
        if not isinstance(services, Mapping):
            raise UserError(f"{reference} must be a function that {wanted}. Use @contextlib.asynccontextmanager.")
        yield services


@contextlib.contextmanager
def _loading(reference: str) -> Iterator[None]:
    try:
        with prints_aside():
            yield
    except UserError:
        raise
    except (Exception, SystemExit) as error:
        raise UserError(f"{reference} could not be loaded. {in_brief(error)}") from error


def _factory(reference: str, purpose: str) -> Callable[[], Any]:
    source, _, name = reference.rpartition(":")
    if not source or not name.isidentifier():
        source, name = reference.removesuffix(":"), ""
    module = _from_file(Path(source)) if re.search(r"\.py$|[/\\]", source) else _from_name(source)
    factory: Callable[[], Any] | None = getattr(module, name, None)
    if factory is None:
        functions = [
            key
            for key, each in vars(module).items()
            if inspect.isfunction(each) and each.__module__ == module.__name__ and _builds(each)
        ]
        problem = f"{source} has no {name!r}." if name else f"Name the function too, as {source}:factory."
        raise UserError(f"{problem} Its functions without arguments: {', '.join(functions) or 'none'}.")
    if not _builds(factory):
        raise UserError(f"{source}:{name} must be a plain function that takes no arguments and {purpose}.")
    return factory


def _builds(factory: Callable[..., object]) -> bool:
    try:
        inspect.signature(factory).bind()
    except (TypeError, ValueError):
        return False
    return not inspect.iscoroutinefunction(factory)


def _from_name(name: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise UserError(f"{name!r} names no module or file. Write module:factory or file.py:factory.")
    _search_first(os.getcwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise UserError(f"There is no module {name!r}, installed or in {os.getcwd()}.") from None
        raise


def _from_file(path: Path) -> ModuleType:
    """Imports the file under its own name. A class that a script saved as `__main__.Order` is then found by name."""
    path = path.expanduser().resolve()
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    name = path.stem.replace(".", "_")
    # Checkpoints take no classes from a module that is named like one of the standard library's.
    while name in sys.modules or name in sys.stdlib_module_names:
        if getattr(sys.modules.get(name), "__file__", None) == str(path):
            return sys.modules[name]
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise UserError(f"{path} is not a Python file.")
    _search_first(str(path.parent))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _search_first(directory: str) -> None:
    if directory not in sys.path:
        sys.path.insert(0, directory)
