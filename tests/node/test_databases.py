"""A query on real servers reads its rows, cannot write, and ends in time."""

import os
import shutil
import socket
import sqlite3
import subprocess
import sys

import numpy as np
import psycopg
import pytest
import sqlalchemy as sa

from rarefed_node.data.cohort import Cohort
from rarefed_node.data.formats import database
from rarefed_node.data.problems import DataError, NotNowError
from rarefed_node.site_file import SiteFile
from tests.support import cohorts, postgres
from tests.support.processes import COMMAND

STUDY = cohorts.study(
    features={"age": {"type": "number"}, "clinic": {"type": "category", "values": ["Genève", "5%"]}}
)
SET_UP = [
    "CREATE TABLE visits (age NUMERIC(10, 3), clinic VARCHAR(20), outcome NUMERIC(10, 4))",
    "INSERT INTO visits VALUES (61.125, 'Genève', 0), (NULL, '5%', 1)",
]


def execute(url, *statements):
    engine = sa.create_engine(
        url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool
    )
    with engine.begin() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement, execution_options={"no_parameters": True})


def query(url, text="SELECT * FROM visits", **more):
    return Cohort.load(SiteFile(source={"url": url, "query": text} | more), STUDY)


def assert_whole(cohort):
    np.testing.assert_array_equal(list(cohort.columns.values()), [[61.125, np.nan], [0, 1]])
    assert cohort.outcomes.tolist() == [0, 1]


@pytest.fixture(params=["sqlite", "postgresql", "pgbouncer", "mariadb"])
def url(request, tmp_path):
    if request.param == "sqlite":
        url = f"sqlite:///{tmp_path / 'h.db'}"
    else:
        server = request.getfixturevalue(
            f"{'mariadb' if request.param == 'mariadb' else 'postgres'}_server"
        )
        url = server.new_database()
    execute(url, *SET_UP)
    if request.param != "pgbouncer":
        yield url
        return
    with server.pooler() as port:
        yield url.replace(f":{server.port}/", f":{port}/")
        execute(url.replace(f":{server.port}/", f":{port}/"), "DELETE FROM visits")  # left writable


def test_rows_arrive_whole(url, monkeypatch):
    monkeypatch.setattr(database, "_CHUNK_ROWS", 1)  # so that chunks differ in type
    for text in (
        "SELECT * FROM visits",
        "-- all; of them\nselect * from visits where clinic like '%' or clinic = ':a;';\n",
        "WITH v AS (SELECT * FROM visits) SELECT * FROM v /* ; */",
    ):
        assert_whole(query(url.replace("+pymysql", ""), text))


WRITES = [
    "DELETE FROM visits RETURNING *",
    "set transaction read write; delete from visits; commit",
    "SELECT 1; COMMIT; DELETE FROM visits; COMMIT",
    "WITH gone AS (DELETE FROM visits RETURNING *) SELECT * FROM gone",
    "WITH x AS (SELECT 1) DELETE FROM visits RETURNING *",
    "SELECT * INTO copied FROM visits",
    "SET STATEMENT tx_read_only = 0 FOR DELETE FROM visits",
    "DROP TABLE visits",
    r"SELECT '\'; COMMIT; DELETE FROM visits; COMMIT; --'",
]


def test_a_query_cannot_write(url):
    for text in WRITES:
        with pytest.raises(DataError):
            query(url, text)
        assert_whole(query(url))


@pytest.mark.parametrize("url", ["postgresql", "pgbouncer", "mariadb"], indirect=True)
def test_nor_can_a_function_that_it_calls(url):
    body = "RETURNS int LANGUAGE sql AS 'DELETE FROM visits; SELECT 1'"
    if url.startswith("mysql"):
        body = "RETURNS int BEGIN DELETE FROM visits; RETURN 1; END"
    execute(url, f"CREATE FUNCTION wipe() {body}")
    with pytest.raises(DataError) as caught:
        query(url, "SELECT wipe()")
    assert "read only" in caught.value.tell("values").lower().replace("-", " ").split("such as")[1]
    assert_whole(query(url))


def test_a_slow_query_is_ended_at_its_limit(url):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"
    if url.startswith("mysql"):
        endless = "SELECT sum(seq * seq) FROM seq_1_to_100000000000"
    with pytest.raises(DataError, match=r"time limit of 0\.5 seconds"):
        query(url, endless, timeout_seconds=0.5)
    assert_whole(query(url))  # the pooler has one connection, so the server has ended it too


@pytest.mark.parametrize("url", ["sqlite", "postgresql", "mariadb"], indirect=True)
def test_a_locked_table_is_waited_for(url):
    lock = {"sqlit": "BEGIN EXCLUSIVE", "postg": "LOCK visits", "mysql": "LOCK TABLES visits WRITE"}
    engine = sa.create_engine(
        url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool
    )
    with engine.connect() as connection:
        connection.exec_driver_sql(lock[url[:5]])
        with pytest.raises(NotNowError, match="locked"):
            query(url, timeout_seconds=2)
    assert_whole(query(url))


def test_the_users_own_options_are_kept(postgres_url):
    execute(
        postgres_url, SET_UP[0], "CREATE SCHEMA research", "SET search_path = research", *SET_UP
    )
    assert_whole(query(postgres_url + "?options=-csearch_path=research"))
    with pytest.raises(DataError) as caught:
        query(postgres_url + "?options=-cstatement_timeout=200", "SELECT pg_sleep(5)")
    assert "statement timeout" in caught.value.tell("values")


def test_a_sql_ascii_database(postgres_server):
    url = postgres_server.new_database("ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0")
    execute(url + "?client_encoding=utf8", *SET_UP)
    assert_whole(query(url))
    with psycopg.connect(url, client_encoding="win1252") as connection:
        connection.execute(f"DELETE FROM visits; {SET_UP[1]}")
    with pytest.raises(DataError, match="client_encoding=win1252"):
        query(url)
    assert_whole(query(url + "?client_encoding=win1252"))


def test_the_password_comes_from_the_environment_and_errors_quote_no_value(
    postgres_url, monkeypatch
):
    execute(postgres_url, *SET_UP)
    url = postgres_url.replace(f":{postgres.PASSWORD}", "")
    with pytest.raises(NotNowError, match="password"):
        query(url)
    monkeypatch.setenv("RAREFED_SOURCE_PASSWORD", postgres.PASSWORD)
    with pytest.raises(DataError) as caught:
        query(url, "SELECT clinic::int FROM visits")
    assert "Genève" not in str(caught.value) and "Genève" in caught.value.tell("values")


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid(), reason="mounting needs root")
@pytest.mark.parametrize(
    "copied", [["h.db"], ["h.db", "h.db-wal"], ["h.db", "h.db-wal", "h.db-shm"]]
)
def test_sqlite_in_wal_mode_on_a_read_only_mount(tmp_path, copied):
    connection = sqlite3.connect(tmp_path / "h.db", isolation_level=None)
    connection.executescript(";".join(["PRAGMA journal_mode=WAL", *SET_UP]))
    if len(copied) == 1:
        connection.close()  # otherwise the rows are in the log alone
    (mount := tmp_path / "mount").mkdir()
    for name in copied:
        shutil.copy(tmp_path / name, mount)
    connection.close()
    (tmp_path / "site.yaml").write_text(
        'source: {url: "sqlite:///mount/h.db", query: SELECT * FROM visits}'
    )
    script = f"mount --bind -o ro mount mount && {COMMAND} draft site.yaml --target outcome"
    done = subprocess.run(
        ["unshare", "-m", "sh", "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert "Genève" in done.stdout, done.stderr


@pytest.mark.parametrize("kind", ["mssql", "oracle"])
def test_other_databases_load_their_driver_and_wait_for_their_server(kind):
    with socket.socket() as closed:  # ours, and not listening
        closed.bind(("127.0.0.1", 0))
        url = f"{kind}://reader:secret@127.0.0.1:{closed.getsockname()[1]}/ward"
        with pytest.raises(NotNowError, match="cannot be reached"):
            query(url)


def test_sql_server_has_no_read_only_transaction_so_its_words_are_checked():
    with pytest.raises(DataError, match="could write"):
        query("mssql://reader@127.0.0.1:1/ward", "SELECT 1 DELETE FROM visits COMMIT")


def test_a_missing_driver_is_named():
    with pytest.raises(DataError, match="Install MySQLdb, or Rarefed with its `mysql` extra"):
        query("mysql+mysqldb://reader@127.0.0.1:1/ward")
