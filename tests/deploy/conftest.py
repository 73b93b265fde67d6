import shutil

import pytest

from tests.deploy.engine import Engine


@pytest.fixture(scope="session")
def engine(tmp_path_factory):
    """Podman with the images built, in a storage and a network namespace of its own."""
    folder = tmp_path_factory.mktemp("engine")
    with Engine(folder) as running:
        running.build()
        yield running
    shutil.rmtree(folder, ignore_errors=True)
