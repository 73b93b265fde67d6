"""A MariaDB server of the tests' own, on loopback."""

import getpass
import itertools
import shutil
import subprocess
import tempfile
from pathlib import Path

import pymysql

from tests.support import programs
from tests.support.waiting import free_port, until


class Server:
    def __enter__(self):
        install, serve = programs.find("mariadb-install-db"), programs.find("mariadbd")
        self.port, self._numbers = free_port(), itertools.count()
        self.folder = Path(tempfile.mkdtemp(prefix="rarefed-mariadb-"))
        options = [
            "--no-defaults",
            f"--datadir={self.folder / 'data'}",
            f"--user={getpass.getuser()}",
            "--innodb-log-file-size=8M",
        ]
        login = "--auth-root-authentication-method=normal"
        subprocess.run([install, *options, login], check=True, capture_output=True)
        network = ["--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self.folder}/s"]
        self._process = subprocess.Popen([serve, *options, *network], stderr=subprocess.DEVNULL)
        until(lambda: programs.is_listening(self.port))
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self.folder)

    def new_database(self):
        name = f"test{next(self._numbers)}"
        with pymysql.connect(host="127.0.0.1", port=self.port, user="root") as connection:
            connection.cursor().execute(f"CREATE DATABASE {name} CHARACTER SET utf8mb4")
        return f"mysql+pymysql://root@127.0.0.1:{self.port}/{name}"
