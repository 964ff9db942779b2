"""The environment and owner that a command acts on, and the sessions and checkpoints that it names there."""

import contextlib
import difflib
import shlex
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import attrs

from agent_workflows import CheckpointInfo
from agent_workflows._cli import terminal
from agent_workflows._cli.exits import UserError
from agent_workflows._cli.loading import Loaded, open_services
from agent_workflows.durable import DurableExecutionEnvironment, SessionInfo, SessionStatus, open_durable_environment

ENVIRONMENT_VARIABLE = "AGENT_WORKFLOWS_ENVIRONMENT"
DEFAULT_ENVIRONMENT = "sqlite:///agent-workflows.db"
_IN_MEMORY = "sqlite:///:memory:"
_MIN_PREFIX = 4
_MAX_GUESSES = 5000


@attrs.frozen
class EnvironmentChoice:
    """What `--environment` and `--owner` said."""

    url: str = attrs.field(repr=False)
    owner: str | None
    url_was_typed: bool

    @property
    def durable_url(self) -> str:
        """The commands use what only a durable environment has, in memory too."""
        return _IN_MEMORY if self.url in ("memory:", "memory://") else self.url

    @property
    def is_in_memory(self) -> bool:
        return self.durable_url.partition("?")[0] == _IN_MEMORY

    @contextlib.asynccontextmanager
    async def prepared(
        self, *workflows: Loaded, worker: bool = False, create: bool = False, services: str | None = None
    ) -> AsyncIterator[DurableExecutionEnvironment]:
        """Not yet entered, though its services are. Only with `create` may entering it make a database file."""
        async with open_services(services) as opened:
            factories = [each.factory for each in workflows]
            environment = open_durable_environment(self.durable_url, factories, worker=worker, services=opened)
            if not create:
                self._check_exists()
            yield environment if self.owner is None else environment.for_owner(self.owner)

    @contextlib.asynccontextmanager
    async def open(
        self, *workflows: Loaded, create: bool = False, services: str | None = None
    ) -> AsyncIterator[DurableExecutionEnvironment]:
        """Entered without a worker, so that it takes up nobody's sessions."""
        async with self.prepared(*workflows, create=create, services=services) as environment, environment:
            yield environment

    def _check_exists(self) -> None:
        if self.is_in_memory:
            raise UserError("An environment in memory keeps no sessions between commands. Use sqlite:///runs.db.")
        if self.url.startswith("sqlite:///"):
            path = Path(unquote(self.url.removeprefix("sqlite:///").partition("?")[0])).absolute()
            if not path.is_file() or not path.stat().st_size:
                raise UserError(
                    f"There is no database at {path}. Name yours with --environment or {ENVIRONMENT_VARIABLE}, "
                    "as sqlite:///relative.db or sqlite:////absolute.db."
                )

    def command(self, verb: str, session_id: str, *rest: str) -> str:
        """A command to copy. A server's URL may hold a password, and is left for the reader to fill in."""
        words = ["agent-workflows", verb, *rest]
        if self.owner is not None:
            words += ["--owner", self.owner]
        if self.url_was_typed:
            words += ["-e", self.url if self.url.startswith("sqlite:") else "URL"]
        return shlex.join([*words, "--", session_id] if session_id[0] == "-" else [*words[:2], session_id, *words[2:]])

    async def session(self, environment: DurableExecutionEnvironment, session_id: str) -> SessionInfo:
        """Only a whole id will do: `order-1` must never act on `order-12`."""
        if session := await environment.get_session(session_id):
            return session
        known = await environment.list_sessions(all_owners=self.owner is None, limit=_MAX_GUESSES, newest_first=True)
        if owners := [each.owner for each in known if each.session_id == session_id and each.owner]:
            options = " or ".join(f"--owner {shlex.quote(owner)}" for owner in owners[:5])
            raise UserError(f"Session {session_id!r} has an owner. Add {options}.")
        close = difflib.get_close_matches(session_id, [each.session_id for each in known], n=1, cutoff=0.8)
        whose = "" if self.owner is None else f" of owner {self.owner!r}"
        advice = f"Did you mean {close[0]!r}?" if close else "List them with: agent-workflows sessions --all-owners"
        raise UserError(f"There is no session {session_id!r}{whose}. {advice}")

    async def session_of(self, environment: DurableExecutionEnvironment, session_id: str, code: Loaded) -> SessionInfo:
        session = await self.session(environment, session_id)
        if session.workflow_name != code.name:
            raise UserError(
                f"Session {session_id!r} belongs to workflow {session.workflow_name!r}, not {code.name!r}. "
                "Name its factory with --workflow."
            )
        return session

    async def sessions(
        self, environment: DurableExecutionEnvironment, session_ids: Sequence[str], all_owners: bool
    ) -> list[SessionInfo]:
        """Those that are named, or else all."""
        if session_ids and all_owners:
            raise UserError("Name sessions, with their --owner, or give --all-owners, but not both.")
        if session_ids:
            return [await self.session(environment, each) for each in dict.fromkeys(session_ids)]
        await self.warn_of_other_owners(environment, all_owners, "Left out")
        return await environment.list_sessions(all_owners=all_owners)

    async def warn_of_other_owners(
        self,
        environment: DurableExecutionEnvironment,
        all_owners: bool,
        fate: str,
        statuses: Sequence[SessionStatus] = (),
        **filters: Any,
    ) -> int:
        """Who names no owner may not know that sessions have them. Returns how many such sessions there are."""
        if all_owners or self.owner is not None:
            return 0
        everyone, own = [await environment.count_sessions(all_owners=each, **filters) for each in (True, False)]
        if others := max(0, sum(everyone.get(each, 0) - own.get(each, 0) for each in statuses or SessionStatus)):
            terminal.say(f"{fate}: {terminal.count(others, 'session')} with an owner. Add --all-owners.", "yellow")
        return others


def short_id(checkpoint: CheckpointInfo) -> str:
    """The start of an id that is random throughout. Any other may share its start with its neighbours."""
    id = checkpoint.checkpoint_id
    return id[:8] if id.isalnum() else id


def for_session(
    environment: DurableExecutionEnvironment, choice: EnvironmentChoice, session: SessionInfo
) -> DurableExecutionEnvironment:
    """The view that finds a session which was listed across owners."""
    return environment if session.owner is None or choice.owner else environment.for_owner(session.owner)


async def find_checkpoint(environment: DurableExecutionEnvironment, session: SessionInfo, name: str) -> CheckpointInfo:
    """By its id, the start of its id, or `head`."""
    if name == "head":
        if session.head is None:
            raise UserError(f"Session {session.session_id!r} has no checkpoint yet.")
        return session.head
    index = await environment.checkpoint_manager.retrieve_index(session.session_id)
    found = [each for each in index if each.checkpoint_id == name]
    if not found and len(name) >= _MIN_PREFIX:
        found = [each for each in index if each.checkpoint_id.startswith(name)]
    if len(found) != 1:
        problem = f"{len(found)} checkpoints whose ids start with" if found else "no checkpoint"
        raise UserError(f"Session {session.session_id!r} has {problem} {name!r}. The history command lists them.")
    return found[0]
