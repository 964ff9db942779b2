"""What a checkpoint store must do, and what it may do."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

from agent_workflows._errors import CheckpointNotFoundError, CheckpointStoreError
from agent_workflows._graph.checkpoint_info import CheckpointInfo


def not_found(session_id: str, checkpoint_id: str) -> CheckpointNotFoundError:
    return CheckpointNotFoundError(f"Session {session_id!r} has no checkpoint {checkpoint_id!r}.")


class CheckpointStore(ABC):
    """Holds opaque bytes by session, in commit order.

    The three abstract methods make a working store. Each of the others adds a guarantee or saves time.
    A failure of the medium is a `CheckpointStoreError`.
    """

    @abstractmethod
    async def create_checkpoint(
        self, session_id: str, value: bytes, parent: CheckpointInfo | None = None
    ) -> CheckpointInfo:
        """Store `value` durably under a new id that is never used again.

        A store that deletes raises `CheckpointNotFoundError` if `parent` is gone.
        """

    @abstractmethod
    async def retrieve_checkpoint(self, session_id: str, key: CheckpointInfo) -> bytes:
        """Return the bytes of one checkpoint. Raises `CheckpointNotFoundError`."""

    @abstractmethod
    async def retrieve_index(
        self, session_id: str, with_parent: CheckpointInfo | None = None
    ) -> Sequence[CheckpointInfo]:
        """List the session's checkpoints in commit order, or only the children of `with_parent`."""

    async def append_checkpoint(self, session_id: str, value: bytes, parent: CheckpointInfo) -> CheckpointInfo:
        """Like `create_checkpoint`, but raise `CheckpointConflictError`, atomically, if `parent` has a child.

        The default does not check.
        """
        return await self.create_checkpoint(session_id, value, parent)

    async def retrieve_latest(self, session_id: str) -> CheckpointInfo | None:
        """Return the last entry of the index."""
        index = await self.retrieve_index(session_id)
        return index[-1] if index else None

    async def retrieve_ancestry(self, session_id: str, key: CheckpointInfo, count: int) -> Sequence[bytes]:
        """Return the bytes of `key`, its parent, and so on: at least one and at most `count`.

        Raises `CheckpointNotFoundError` only for `key` itself.
        """
        return [await self.retrieve_checkpoint(session_id, key)]

    async def delete_checkpoints(self, session_id: str, keys: Sequence[CheckpointInfo]) -> None:
        """Delete checkpoints, in the order given or all at once. A missing one is ignored."""
        raise CheckpointStoreError(f"{type(self).__name__} cannot delete. Give it a delete_checkpoints method.")

    async def replace_checkpoint(self, session_id: str, key: CheckpointInfo, value: bytes) -> bool:
        """Swap a checkpoint's bytes atomically, keeping its id, parent and order. Return whether the store can.

        Pruning uses this to free a checkpoint from its ancestors. Raises `CheckpointNotFoundError`.
        """
        return False

    async def aclose(self) -> None:  # noqa: B027
        """Release files and connections."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()
