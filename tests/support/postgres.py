"""A PostgreSQL server of the tests' own, on loopback."""

import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from tests.support.waiting import free_port

PASSWORD = "only-for-tests"


def program(name):
    found = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}")) or [shutil.which(name)]
    if found[-1] is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs PostgreSQL's server programs")
    return found[-1]


class Server:
    def __init__(self):
        program("initdb")
        self.port, self._numbers = free_port(), itertools.count()
        self._folder = Path(tempfile.mkdtemp(prefix="rarefed-postgres-"))
        self._user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
        (self._folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._folder, self._user)

    def _run(self, name, *arguments):
        command = [program(name), "-D", self._folder / "data", *arguments]
        subprocess.run(command, check=True, user=self._user, cwd="/", stdout=subprocess.DEVNULL)

    def __enter__(self):
        login = ("-U", "rarefed", "-A", "scram-sha-256", "--pwfile", self._folder / "password")
        self._run("initdb", "--no-sync", "-E", "UTF8", *login)
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-p {self.port} -k {self._folder} -c listen_addresses=127.0.0.1"
        self._run("pg_ctl", "-w", "-l", self._folder / "log", "-o", options, "start")

    def stop(self):
        self._run("pg_ctl", "-w", "-m", "immediate", "stop")

    def url(self, name):
        return f"postgresql://rarefed:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        name = f"test{next(self._numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)
