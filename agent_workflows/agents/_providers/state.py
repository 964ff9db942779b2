"""A provider's state in a session: its typed form, and how a failed run's changes are taken back."""

import weakref
from collections.abc import Callable, Iterable
from typing import Any, Generic, NamedTuple, Self, TypeVar

from agent_workflows._errors import ConfigurationError
from agent_workflows._json_values import JsonValueError, from_json, to_json
from agent_workflows.agents._agent.session import AgentSession
from agent_workflows.agents._errors import AgentSessionError

T = TypeVar("T")


class _HandedOut(NamedTuple):
    """An object that a provider may change in place. It counts while the state bag still holds `data` itself."""

    state_type: object
    state: Any
    data: Any


# By the session's id and the state's key. Not on the session, whose fields are a stored format.
_handed_out: dict[int, dict[str, _HandedOut]] = {}


class ProviderSessionState(Generic[T]):
    """A provider's state, kept as JSON in `session.state_bag[state_key]`. `state_initializer(session)` makes the first.

    A change in place is saved when the run ends, and when the session is serialised.
    Raises `ConfigurationError` for a blank key.
    """

    def __init__(
        self, state_type: type[T], state_initializer: Callable[[AgentSession | None], T], state_key: str
    ) -> None:
        if not isinstance(state_key, str) or not state_key.strip():
            raise ConfigurationError(f"{state_key!r} cannot be a state key. Give a name, such as the provider's.")
        self._state_type, self._initialize, self.state_key = state_type, state_initializer, state_key

    def get_or_initialize_state(self, session: AgentSession | None) -> T:
        """The session's state. Raises `AgentSessionError` if what the session holds is not of this type."""
        state: T
        if session is None or self.state_key not in session.state_bag:
            state = self._initialize(session)
            self.save_state(session, state)
            return state
        data, known = session.state_bag[self.state_key], _states_of(session).get(self.state_key)
        if known is None or known.data is not data or known.state_type != self._state_type:
            try:
                known = _HandedOut(self._state_type, from_json(self._state_type, data), data)
            except JsonValueError as error:
                raise AgentSessionError(f"state_bag[{self.state_key!r}] does not fit its provider: {error}.") from error
            _states_of(session)[self.state_key] = known
        state = known.state
        return state

    def save_state(self, session: AgentSession | None, state: T) -> None:
        """Replace the session's state. Raises `JsonValueError` if it has no JSON form."""
        if session is not None:
            _save(session, self.state_key, self._state_type, state)


def _states_of(session: AgentSession) -> dict[str, _HandedOut]:
    if id(session) not in _handed_out:
        _handed_out[id(session)] = {}
        weakref.finalize(session, _handed_out.pop, id(session))
    return _handed_out[id(session)]


def _save(session: AgentSession, key: str, state_type: object, state: object) -> None:
    data = session.state_bag[key] = to_json(state)
    _states_of(session)[key] = _HandedOut(state_type, state, data)


def save_changes_in_place(session: AgentSession | None) -> None:
    for key, known in list(_handed_out.get(id(session), {}).items()):
        if session is not None and key in session.state_bag and session.state_bag[key] is known.data:
            _save(session, key, known.state_type, known.state)


class Rollback:
    """Takes back what a run changed in its session, unless the run calls `keep`.

    It covers the state under `keys`, or without them the whole state bag and the history. An abandoned stream may be
    closed long after its reader has left, so the same agent's next run on the session takes it back first.
    """

    def __init__(self, session: AgentSession, agent: object, keys: Iterable[str] | None = None) -> None:
        self._session, self._id = session, (id(session), id(agent))
        self._keys = None if keys is None else set(keys)

    def __enter__(self) -> Self:
        if earlier := _open.get(self._id):
            earlier.__exit__()
        session = self._session
        save_changes_in_place(session)
        self._state, self._history = _copy(session.state_bag), list(session.history)
        self._approvals = session.pending_approvals
        _open[self._id] = self
        return self

    def cover_changes_so_far(self) -> None:
        save_changes_in_place(self._session)
        if self._keys is not None:
            self._keys |= {key for key, data in self._session.state_bag.items() if self._state.get(key) != data}

    def require_current(self) -> None:
        if _open.get(self._id) is not self:
            raise AgentSessionError("Another run began on this session. Give concurrent runs a session each.")

    def keep(self) -> None:
        self.require_current()
        save_changes_in_place(self._session)
        del _open[self._id]

    def __exit__(self, *exc_info: object) -> None:
        if _open.get(self._id) is not self:
            return
        del _open[self._id]
        session, keys = self._session, self._keys
        if keys is None:
            if session.pending_approvals is not self._approvals:
                return  # Another agent has finished a run meanwhile, and its changes must stand.
            session.history[:] = self._history
            keys = session.state_bag.keys() | self._state.keys()
        for key in keys:
            _states_of(session).pop(key, None)
            if key in self._state:
                session.state_bag[key] = self._state[key]
            else:
                session.state_bag.pop(key, None)


_open: dict[tuple[int, int], Rollback] = {}


def _copy(data: Any) -> Any:
    """Not `deepcopy`: a session that is never saved may hold any object."""
    if type(data) is dict:
        return {key: _copy(each) for key, each in data.items()}
    return [_copy(each) for each in data] if type(data) is list else data
