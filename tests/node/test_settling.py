"""A source that is still being written is waited for."""

import gzip
import subprocess
import time

import pytest

from rarefed_node.data import settling
from rarefed_node.data.cohort import Cohort
from rarefed_node.data.problems import DataError
from rarefed_node.data.settling import StillWrittenError
from rarefed_node.site_file import SiteFile
from rarefed_shared import documents
from tests.support import cohorts
from tests.support.processes import COMMAND
from tests.support.waiting import until

LINES = cohorts.frame(3000).to_csv(index=False).splitlines(keepends=True)


def test_a_run_waits_for_a_writer_that_has_the_file_open(stack):
    client = stack.federation(sizes={"north": 30})
    with (stack.folder / "north/rows.csv").open("w") as file:
        print(*LINES[:660], sep="", end="", file=file, flush=True)
        run = client.start(cohorts.quick())
        until(
            lambda: (
                client.run(run.id).waiting_reasons == {"north": "its data is still being written"}
            )
        )
        file.writelines(LINES[660:])
    assert client.wait(run.id).sites["north"].rows == 3000


@pytest.mark.parametrize("name", ["rows.csv", "rows.csv.gz", "rows.parquet"])
def test_a_file_that_grows_between_opens_is_not_taken_as_whole_or_damaged(
    tmp_path, monkeypatch, name
):
    content = "".join(LINES).encode()
    content = {
        "csv": content,
        "gz": gzip.compress(content),
        "parquet": cohorts.frame(3000).to_parquet(),
    }[name.split(".")[-1]]
    cut = content.index(b"\n", len(content) // 2) + 1
    (path := tmp_path / name).write_bytes(content[:cut])
    monkeypatch.setattr(settling, "QUIET_SECONDS", 60)
    waits = []

    def sleep(seconds):
        waits.append(seconds)
        path.write_bytes(content)

    monkeypatch.setattr(time, "sleep", sleep)
    with pytest.raises(StillWrittenError):
        Cohort.load(SiteFile(source=path), cohorts.study())
    assert 30 < waits[0] <= 60
    monkeypatch.setattr(time, "sleep", waits.append)
    assert len(Cohort.load(SiteFile(source=path), cohorts.study()).outcomes) == 3000
    path.write_bytes(content[: cut + 3])
    with pytest.raises(DataError):
        Cohort.load(SiteFile(source=path), cohorts.study())


@pytest.mark.slow
def test_a_command_waits_too(tmp_path):
    (tmp_path / "study.yaml").write_text(documents.to_yaml(cohorts.quick()))
    command = [COMMAND, "node", "check", "rows.csv", "study.yaml"]
    with (tmp_path / "rows.csv").open("w") as file:
        print(*LINES[:660], sep="", end="", file=file, flush=True)
        process = subprocess.Popen(
            command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        assert "still being written" in process.stderr.readline()
        file.writelines(LINES[660:])
    assert process.communicate()[0].startswith("3,000 rows")
