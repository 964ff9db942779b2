"""Where a path that a user typed leads."""

import os
from pathlib import Path


def absolute_path(path: str | os.PathLike[str]) -> Path:
    """Survives a change of directory. `~` is the home folder, unless an earlier release took it for a plain name."""
    is_home = os.fspath(path).startswith("~") and not os.path.exists(path)
    return Path(os.path.expanduser(path) if is_home else path).absolute()
