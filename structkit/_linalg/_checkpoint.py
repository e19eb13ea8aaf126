"""The state of conjugate gradients on disk."""

import os
import time
import uuid
import zipfile
from pathlib import Path

import numpy as np

# Writing takes at most about this share of the time.
_WRITING_SHARE = 0.05


class Checkpoint:
    """A file of named arrays. It is replaced whole, so a job that is killed leaves the old or the new one."""

    def __init__(self, path: str) -> None:
        self.path = Path(path)
        self._next = 0.0

    def read(self, names: list[str]) -> dict[str, np.ndarray] | None:
        """The saved arrays, or None if there is no file."""
        if not self.path.exists():
            return None
        try:
            with np.load(self.path, allow_pickle=False) as archive:
                return {name: archive[name] for name in names}
        except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile):
            raise ValueError(f"checkpoint={str(self.path)!r} is not a checkpoint. Remove it or name another.") from None

    @property
    def is_due(self) -> bool:
        """Whether enough time has passed since the last `write`."""
        return time.monotonic() >= self._next

    def write(self, arrays: dict[str, np.ndarray]) -> None:
        """Replace the file."""
        start, draft = time.monotonic(), self.path.with_name(f".{self.path.name}.{uuid.uuid4().hex}")
        try:
            with draft.open("wb") as file:
                np.savez(file, **arrays)  # type: ignore[arg-type]
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.path)
        finally:
            draft.unlink(missing_ok=True)
        self._next = start + (time.monotonic() - start) / _WRITING_SHARE

    def remove(self) -> None:
        """Delete the file, once its fit is complete."""
        self.path.unlink(missing_ok=True)
