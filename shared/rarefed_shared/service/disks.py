"""Whether a file lies on another machine, and what follows from that for SQLite."""

import sys
from pathlib import Path

MOUNTS = Path("/proc/self/mounts")

_REMOTE = ("nfs", "cifs", "smb", "ceph", "9p", "lustre", "fuse.glusterfs", "fuse.sshfs")


def is_remote(file: Path) -> bool:
    """On Linux and Windows. Elsewhere every file counts as local."""
    file = file.resolve()
    if sys.platform == "win32":
        return file.drive.startswith("\\\\")  # a mapped drive resolves to its share
    if not MOUNTS.exists():
        return False
    lines = MOUNTS.read_text("utf-8", "replace").splitlines()
    kinds = {Path(line.split()[1].replace(r"\040", " ")): line.split()[2] for line in lines}
    return next((kinds[one] for one in (file, *file.parents) if one in kinds), "").startswith(
        _REMOTE
    )


def durable_pragmas(database: Path) -> tuple[str, ...]:
    """A write-ahead log needs shared memory, which a network's disk does not give."""
    return f"journal_mode={'TRUNCATE' if is_remote(database) else 'WAL'}", "synchronous=FULL"
