import hypothesis
import pytest

from rarefed_node.data import settling
from tests.support import mariadb, postgres, processes, services

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_itemcollected(item):
    if "system" in item.nodeid.split("/"):
        item.add_marker("slow")


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch):
    for name in ("RAREFED_URL", "RAREFED_TOKEN", "RAREFED_STATE", "https_proxy", "http_proxy"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def _files_are_whole_at_once(monkeypatch):
    monkeypatch.setattr(settling, "QUIET_SECONDS", 0)


@pytest.fixture
def stack(tmp_path):
    """Real services with real TLS, inside the test's process."""
    with services.Stack(tmp_path) as running:
        yield running


@pytest.fixture
def fleet(tmp_path):
    """Real services as processes of the `rarefed` command."""
    with processes.Fleet(tmp_path) as running:
        yield running


@pytest.fixture(scope="session")
def postgres_server():
    with postgres.Server() as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    return postgres_server.new_database()


@pytest.fixture(scope="session")
def mariadb_server():
    with mariadb.Server() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'aggregator.db'}"
    return request.getfixturevalue("postgres_url")
