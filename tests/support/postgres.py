"""A PostgreSQL server of the tests' own, on loopback."""

import contextlib
import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support import programs
from tests.support.waiting import free_port, until

PASSWORD = "only-for-tests"


def program(name):
    found = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    return found[-1] if found else programs.find(name)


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
        if self._user:  # not `user=`, which forks this process with gRPC's threads running
            command = ["setpriv", f"--reuid={self._user}", *command]
        subprocess.run(command, check=True, cwd="/", stdout=subprocess.DEVNULL)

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

    def new_database(self, options=""):
        name = f"test{next(self._numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self.url(name)

    @contextlib.contextmanager
    def pooler(self):
        """The port of a PgBouncer that pools by transaction, over one connection."""
        port, folder = free_port(), self._folder
        (folder / "users").write_text(f'"rarefed" "{PASSWORD}"\n')
        (folder / "pooler.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {folder / 'users'}\n"
            "pool_mode = transaction\ndefault_pool_size = 1\n"
        )
        command = [programs.find("pgbouncer"), "--quiet", folder / "pooler.ini"]
        with subprocess.Popen(command, user=self._user, cwd="/") as process:
            try:
                until(lambda: programs.is_listening(port))
                yield port
            finally:
                process.kill()
