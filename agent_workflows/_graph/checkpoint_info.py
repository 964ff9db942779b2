"""The name of a checkpoint. It lives here because events carry it."""

import attrs


@attrs.frozen
class CheckpointInfo:
    """Names one checkpoint of one session."""

    session_id: str
    checkpoint_id: str

    @property
    def run_id(self) -> str:
        """An alias of `session_id`."""
        return self.session_id
