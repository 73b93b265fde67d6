"""Containers with no Docker daemon and no registry. It needs root, podman and debootstrap."""

import os
import re
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import pytest

from tests.support.real_data import ROOT
from tests.support.waiting import until

_PROGRAMS = (
    "podman debootstrap docker-compose helm kubectl kube-apiserver kube-controller-manager etcd "
    "micromamba"
)

# crun refuses a hybrid cgroup layout, and podman's default limits may exceed the machine's.
_CONTAINERS_CONF = """
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
tmp_dir = "{folder}/tmp"
[network]
network_backend = "netavark"
network_config_dir = "{folder}/networks"
"""
_STORAGE_CONF = '[storage]\ndriver = "overlay"\ngraphroot = "{folder}/images"\nrunroot = "{run}"\n'

_TAGS = {
    "aggregator": ["rarefed-aggregator:0.2.0", "rarefed-aggregator", "rarefed-password"]
    + [f"rarefed-coordinator-{name}" for name in ("aggregator", "password")],
    "node": [
        "rarefed-node:0.2.0",
        "rarefed-site-node",
        *(f"rarefed-site-{n}" for n in range(1, 5)),
    ],
    "demo-setup": ["rarefed-setup"],
}


class Engine:
    def __init__(self, folder):
        missing = [name for name in _PROGRAMS.split() if not shutil.which(name)]
        if missing or os.geteuid():
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs root, and {missing}")
        self.folder, self._daemons = folder, []
        self._run_root = Path(tempfile.mkdtemp())  # podman limits the length of this path
        (folder / "containers.conf").write_text(_CONTAINERS_CONF.format(folder=folder))
        (folder / "storage.conf").write_text(
            _STORAGE_CONF.format(folder=folder, run=self._run_root)
        )
        self.environment = os.environ | {
            "CONTAINERS_CONF": str(folder / "containers.conf"),
            "CONTAINERS_STORAGE_CONF": str(folder / "storage.conf"),
            "DOCKER_HOST": f"unix://{self._run_root}/podman.sock",
            "RAREFED_POSTGRES_IMAGE": "localhost/postgres",
        }

    def __enter__(self):
        holder = subprocess.Popen(["unshare", "--net", "sleep", "infinity"])
        self._daemons.append(holder)
        self._namespace = Path(f"/proc/{holder.pid}/ns/net")
        until(lambda: self._namespace.readlink() != Path("/proc/self/ns/net").readlink())
        self.run("ip", "link", "set", "lo", "up")
        self.daemon("podman", "system", "service", "--time=0", self.environment["DOCKER_HOST"])
        return self

    def __exit__(self, *_):
        self.clear()
        for daemon in reversed(self._daemons):
            daemon.kill()
            daemon.wait()
        subprocess.run(["umount", self.folder / "images/overlay"], capture_output=True)
        shutil.rmtree(self._run_root, ignore_errors=True)

    def clear(self):
        self.run("podman", "pod", "rm", "--all", "--force", "--time=0", check=False)
        self.run("podman", "rm", "--all", "--force", "--time=0", check=False)

    def _inside(self, command):
        return ["nsenter", f"--net={self._namespace}", *map(str, command)]

    def daemon(self, *command):
        with (self.folder / f"{command[0]}.log").open("a") as log:
            process = subprocess.Popen(
                self._inside(command), env=self.environment, stdout=log, stderr=log
            )
        self._daemons.append(process)
        return process

    def run(self, *command, check=True, env=(), **options):
        """In the namespace, which has nothing but loopback and the containers' own bridges."""
        environment = self.environment | dict(env)
        done = subprocess.run(
            self._inside(command), env=environment, capture_output=True, text=True, **options
        )
        assert done.returncode == 0 or not check, done.stdout[-3000:] + done.stderr[-3000:]
        return done

    def _import(self, name, root, *changes):
        subprocess.run(["tar", "-C", root, "-cf", f"{root}.tar", "."], check=True)
        changes = [f"--change={change}" for change in changes]
        self.run("podman", "import", *changes, f"{root}.tar", f"localhost/{name}")

    def _stand_ins(self):
        """Images from Debian's and conda-forge's packages, in place of those that would have to be
        pulled. Returns the Python of one, which is the version that the Dockerfile names."""
        root = self.folder / "root"
        run = partial(subprocess.run, check=True, capture_output=True)
        run(["debootstrap", "--variant=minbase", "--include=postgresql", "bookworm", root])
        shutil.rmtree(root / "var/cache/apt/archives")
        shutil.copy(Path(__file__).with_name("postgres-entrypoint"), root)
        run(["chroot", root, "install", "-d", "-o", "postgres", "/var/lib/postgresql/data"])
        server = 'ENTRYPOINT ["/postgres-entrypoint"]', "STOPSIGNAL SIGINT"
        self._import("postgres", root, "ENV PATH=/usr/sbin:/usr/bin", *server)
        version = re.search(r"python:([\d.]+)", (ROOT / "deploy/Dockerfile").read_text())[1]
        wanted = ("--channel", "conda-forge", f"python={version}", "pip")
        run(["micromamba", "create", "--yes", "--prefix", root / "python", *wanted])
        self._import("python", root, "ENV PATH=/python/bin:/usr/sbin:/usr/bin")
        return root / "python/bin/python"

    def build(self):
        wheels, lists = self.folder / "wheels", ROOT / "deploy/requirements"
        wanted = ["-r", lists / "aggregator.txt", "-r", lists / "node.txt", "hatchling"]
        download = ["download", "-q", "-c", ROOT / "constraints.txt", "-d", wheels, *wanted]
        subprocess.run([self._stand_ins(), "-m", "pip", *download], check=True, capture_output=True)
        for target, tags in _TAGS.items():
            self.run(
                *("podman", "build", "--format=docker", "--pull-never", "--network=none"),
                *("--build-arg=BASE=localhost/python", "--build-arg=PIP_NO_INDEX=1"),
                *(f"--build-context=wheels={wheels}", "-f", ROOT / "deploy/Dockerfile"),
                *(f"--target={target}", *(f"--tag={tag}" for tag in tags), ROOT),
            )
