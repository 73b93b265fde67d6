"""Every test here runs on SQLite and on a real PostgreSQL server."""

import re
from datetime import UTC, datetime

import numpy as np
import psycopg
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from rarefed_aggregator.access.authority import Authority
from rarefed_aggregator.access.tokens import Tokens
from rarefed_aggregator.run import commands
from rarefed_aggregator.run.state import Arrays
from rarefed_aggregator.store import tables
from rarefed_aggregator.store.database import Database, DeposedError, record
from rarefed_aggregator.store.runs import AuditedAction, RunStore
from rarefed_shared.errors import InputError, NotFoundError, UnavailableError
from tests.support import cohorts
from tests.support.world import World


@pytest.fixture
def database(database_url):
    found = Database(database_url)
    found.take_over()
    yield found
    found.engine.dispose()


@pytest.fixture(scope="module")
def changes(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("world"))
    world.begin(cohorts.quick()).advance()
    return world.commits


def count(database, table):
    with database.reading() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(table))


def test_the_migrations_build_the_schema_in_the_code(database):
    with database.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_a_database_from_a_newer_release_is_left_alone(database):
    with database.writing() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '99'"))
    with pytest.raises(InputError, match="newer Rarefed"):
        database.take_over()


def test_each_commit_reads_back_whole_and_checkpoints_do_not_pile_up(database, changes):
    store, arrays = RunStore(database), Arrays()
    for change in changes:
        store.commit(change)
        stored = store.load(change.run.id)
        assert stored.run.model_dump_json() == change.run.model_dump_json()
        arrays = arrays.after(change)
        np.testing.assert_equal(stored.arrays._asdict(), arrays._asdict())
        assert count(database, tables.blobs) <= 4 + bool(change.model)
    assert [one.round for one in store.rounds(stored.run.id, 0, 99)] == [1, 2, 3]
    store.delete(stored.run.id, "admin")
    assert [count(database, table) for table in (tables.blobs, tables.rounds, tables.events)] == [
        0
    ] * 3
    with pytest.raises(NotFoundError):
        store.get(stored.run.id)


def test_a_repeated_or_stale_commit_writes_nothing(database, changes):
    store = RunStore(database)
    store.commit(changes[0])
    store.commit(changes[1])
    for change in (changes[1], changes[3]):
        with pytest.raises(UnavailableError, match="changed in the meantime"):
            store.commit(change, AuditedAction("someone", "stale"))
    assert (store.get(changes[0].run.id).commits, count(database, tables.audit)) == (1, 0)


def test_a_failure_late_in_a_commit_undoes_all_of_it(database, changes):
    store = RunStore(database)
    with pytest.raises(sa.exc.IntegrityError):
        store.commit(
            changes[0], AuditedAction(None, "the audit entry comes last, and needs an actor")
        )
    assert count(database, tables.runs) == count(database, tables.events) == 0


def test_a_deposed_aggregator_can_commit_nothing(database, database_url):
    change = commands.start("a" * 12, cohorts.quick(), {"x": ""}, datetime.now(UTC), "test")
    successor = Database(database_url)
    successor.take_over()
    with pytest.raises(DeposedError):
        RunStore(database).commit(change)
    with pytest.raises(DeposedError):
        Tokens(database).create("late", "admin", "admin")
    RunStore(successor).commit(change)
    successor.engine.dispose()


def test_a_takeover_ends_a_transaction_that_the_old_leader_is_stuck_in(postgres_url):
    old, new = Database(postgres_url), Database(postgres_url)
    old.take_over()
    with pytest.raises(UnavailableError), old.writing() as connection:
        connection.exec_driver_sql("SET idle_in_transaction_session_timeout = 0")
        record(connection, "old leader", "a late deed", "")
        new.take_over()
    assert count(new, tables.audit) == 0
    for database in (old, new):
        database.engine.dispose()


@pytest.mark.parametrize("statement", ["UPDATE audit SET actor = 'x'", "DELETE FROM audit"])
def test_the_audit_log_is_append_only(database, statement):
    Tokens(database).create("one", "viewer", "admin")
    with pytest.raises(sa.exc.DBAPIError, match="append-only"), database.writing() as connection:
        connection.execute(sa.text(statement))


def test_secrets_are_stored_hashed_or_encrypted(database):
    token = Tokens(database).create("one", "viewer", "admin").token
    made = Authority.stored(database, "the right secret")
    assert Authority.stored(database, "the right secret").pem == made.pem
    with pytest.raises(InputError, match="RAREFED_SECRET"):
        Authority.stored(database, "another secret")
    with database.reading() as connection:
        dump = str(
            [connection.execute(table.select()).all() for table in tables.metadata.sorted_tables]
        )
    assert token not in dump and "BEGIN PRIVATE KEY" not in dump and "ENCRYPTED PRIVATE KEY" in dump


def test_the_users_own_postgresql_options_are_kept(postgres_url):
    with psycopg.connect(postgres_url) as connection:
        connection.execute("CREATE SCHEMA research; CREATE SCHEMA other")
    database = Database(postgres_url + "?options=-csearch_path=research")
    database.take_over()
    with database.reading() as connection:
        assert "runs" in sa.inspect(connection).get_table_names("research")
        assert not sa.inspect(connection).get_table_names("public")
        assert connection.scalar(sa.text("SHOW idle_in_transaction_session_timeout")) == "5s"
    Database(postgres_url).take_over()  # as 0.1.0 did, whatever the options
    with pytest.raises(InputError, match='tables in the schema "public"'):
        Database(postgres_url + "?options=-csearch_path=other").take_over()


def test_a_role_that_does_not_own_its_database_is_told_what_to_grant(stack, postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as owner:
        owner.execute("CREATE ROLE guest LOGIN PASSWORD 'guest'")
        url = re.sub(r"//.*@", "//guest:guest@", postgres_url)
        with pytest.raises(InputError, match="GRANT CREATE ON SCHEMA public TO guest"):
            stack.aggregator(database=url)
        stack.stop("aggregator")
        owner.execute("GRANT CREATE ON SCHEMA public TO guest")
    assert list(stack.aggregator(database=url).sites()) == []
