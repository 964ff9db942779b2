"""Tells a full disk from a store's other failures, whichever store it is."""

import errno

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# SQLite reports a quota or a limit on file size as a failed write.
_SQLITE_NO_SPACE = ("SQLITE_FULL", "SQLITE_IOERR_WRITE")
_POSTGRES_NO_SPACE = "53100"


def is_full_disk(error: BaseException | None) -> bool:
    """Whether the error, or one that caused it, says that a write found no room."""
    return error is not None and (
        (isinstance(error, OSError) and error.errno in _NO_SPACE)
        or getattr(error, "sqlite_errorname", None) in _SQLITE_NO_SPACE
        or getattr(error, "sqlstate", None) == _POSTGRES_NO_SPACE
        or is_full_disk(error.__cause__)
    )
