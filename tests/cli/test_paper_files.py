import hashlib
import io
import zipfile

import httpx
import pytest

from rarefed.paper import cohorts
from rarefed_shared.errors import InputError

FILES = {name: name.encode() for name in cohorts.FILES.values()}


@pytest.fixture
def served(monkeypatch):
    """Stands in for the two download sites, with small files of known digests."""
    contents = dict(FILES)
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in FILES.items()}

    def get(address, **_):
        if not contents:
            raise httpx.ConnectError("no network")
        with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
            for name, content in contents.items():
                archive.writestr(name, content)
        body = packed.getvalue() if address.endswith(".zip") else contents["framingham.csv"]
        return httpx.Response(200, content=body, request=httpx.Request("GET", address))

    monkeypatch.setattr(cohorts, "_SHA256", digests)
    monkeypatch.setattr(httpx, "get", get)
    return contents


def test_missing_files_are_downloaded_and_checked(served, tmp_path):
    cohorts.fetch(tmp_path / "raw")
    assert {path.name: path.read_bytes() for path in (tmp_path / "raw").iterdir()} == FILES
    served["cleveland.data"] = b"something else"
    with pytest.raises(InputError, match="is not the paper's file"):
        cohorts.fetch(tmp_path / "other")
    assert not (tmp_path / "other").exists()


def test_with_no_network_it_says_which_files_to_put_where(served, tmp_path):
    served.clear()
    (tmp_path / "framingham.csv").write_bytes(FILES["framingham.csv"])
    with pytest.raises(InputError) as caught:
        cohorts.fetch(tmp_path)
    message = str(caught.value)
    assert (
        str(tmp_path) in message and "switzerland.data" in message and "framingham" not in message
    )
