"""Running NVIDIA FLARE or Flower from its own environment, with nothing but loopback to talk to."""

import contextlib
import os
import subprocess
import tempfile
import time
from typing import NamedTuple

import numpy as np
import psutil

from tests.benchmarks.harness import PEERS, paper_job, scratch


class Measured(NamedTuple):
    seconds: float
    round_seconds: float
    site_bytes: int
    server_bytes: int


def _memory(process):
    """Resident bytes of the first site's processes, and of the server's."""
    site = server = 0
    for child in process.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            command = " ".join(child.cmdline())
            site += child.memory_info().rss * ("/site-1" in command)
            server += child.memory_info().rss * ("/server" in command)
    return site, server


def run(peer, environment, width, epochs, rounds):
    folder, work = paper_job(), tempfile.mkdtemp(dir=scratch())
    for name in ("rounds.log", "seconds"):
        (folder / name).unlink(missing_ok=True)
    variables = os.environ | {
        "PATH": f"{environment.absolute() / 'bin'}:{os.environ['PATH']}",
        "PYTHONPATH": str(PEERS),
        "HOME": work,
        "NVFLARE_POC_WORKSPACE": f"{work}/poc",
    }
    # In a process namespace of its own, everything that the job started ends with it.
    alone = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
    script = (
        f"ip link set lo up && exec python {PEERS / peer}_job.py {folder} {width} {epochs} {rounds}"
    )
    peaks, log, end = np.zeros(2), scratch() / f"{peer}.log", time.monotonic() + 900
    with log.open("w") as output:
        job = psutil.Popen(
            [*alone, "sh", "-c", script],
            cwd=work,
            env=variables,
            stdout=output,
            stderr=subprocess.STDOUT,
        )
        try:
            while job.poll() is None and time.monotonic() < end:
                peaks = np.maximum(peaks, _memory(job))
                time.sleep(0.5)
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                job.kill()
    assert (folder / "seconds").exists(), log.read_text()[-4000:]
    times = np.loadtxt(folder / "rounds.log")
    assert len(times) == rounds
    return Measured(float((folder / "seconds").read_text()), np.median(np.diff(times)), *peaks)
