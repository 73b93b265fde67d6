"""Files that hold secrets or state: private to their owner, and whole or absent after a crash."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from rarefed_shared.errors import ConflictError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch file of mode 0600 that durably takes `path`'s place if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    os.close(descriptor)
    scratch = Path(name)
    try:
        yield scratch
        scratch.chmod(0o600)
        _sync(scratch, os.O_RDWR)
        scratch.replace(path)
        if sys.platform != "win32":  # which cannot open a folder
            _sync(path.parent, os.O_RDONLY)
    finally:
        scratch.unlink(missing_ok=True)


def _sync(path: Path, access: int) -> None:
    descriptor = os.open(path, access)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_private(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


@contextmanager
def exclusive(lock_file: Path, holder: str) -> Iterator[None]:
    """Keeps a second server out of one state folder. The system frees it when a process dies."""
    lock = filelock.FileLock(lock_file, mode=0o600)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise ConflictError(
            f"Another {holder} is already using {lock_file.parent}. Stop it, or use another folder."
        ) from None
    try:
        yield
    finally:
        lock.release()
