"""Telling whether a source is still being written, since half of a CSV file looks whole."""

import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path

from rarefed_node.data.problems import DataError, NotNowError
from rarefed_shared.service.disks import is_remote

QUIET_SECONDS = 2.0


class StillWrittenError(NotNowError):
    def __init__(self, source: Path) -> None:
        message = f"{source.name} is still being written, or a program has it open for writing."
        super().__init__("source-changing", "its data is still being written", message)


def read_whole[T](source: Path, read: Callable[[], T], shows_its_end: bool) -> T:
    """`read()`, unless the source is changing. A format that `shows_its_end` is whole once it can
    be read; any other must also have lain unchanged for a while, with no writer."""
    began, before = time.time(), _stamps(source)
    try:
        result = read()
    except DataError:
        _require_quiet(source, before, began)
        raise
    if not shows_its_end:
        _require_quiet(source, before, began)
    elif _stamps(source) != before:
        raise StillWrittenError(source)
    return result


def _stamps(source: Path) -> dict[Path, tuple[int, float]]:
    stamps = {}
    for path in (source, *source.rglob("*")):
        try:
            status = path.stat()
        except OSError:
            continue  # it has just been moved, or reading will name the cause
        stamps[path] = status.st_size, status.st_mtime
    return stamps


def _require_quiet(source: Path, before: dict[Path, tuple[int, float]], began: float) -> None:
    # A file server's clock may be ahead of ours, so watching counts from when we began.
    changed = min(max((at for _, at in before.values()), default=0), began)
    time.sleep(max(changed + QUIET_SECONDS - time.time(), 0))
    unfinished = (source / "_temporary").exists()  # Spark's, until its job has ended
    if unfinished or _stamps(source) != before or any(map(_has_writer, before)):
        raise StillWrittenError(source)


def _has_writer(file: Path) -> bool:
    """Linux denies a read lease on a file that is open for writing. Only its owner may ask."""
    if sys.platform != "linux" or not file.is_file():
        return False
    import fcntl

    try:
        with file.open("rb") as opened:  # closing it ends the lease
            fcntl.fcntl(opened, fcntl.F_SETSIG, signal.SIGURG)  # SIGIO would end the process
            fcntl.fcntl(opened, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return not is_remote(file)  # whose server may have granted no lease
    except OSError:
        pass
    return False
