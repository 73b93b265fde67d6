import subprocess

import pytest

from tests.support import cohorts
from tests.support.processes import COMMAND


@pytest.mark.parametrize("service", ["aggregator", "node"])
def test_schemathesis_finds_no_server_error(stack, tmp_path, service):
    client = stack.federation(sizes={"north": 200, "south": 200})
    run, node = stack.finish(cohorts.quick()), stack.nodes["north"]
    url, token, ids = client.url, stack.token, [run.id]
    if service == "node":
        url, token = node.url, (tmp_path / "north/state/node.token").read_text()
        ids.append(next(node.studies()).id)
    # Real ids let it reach past "not found". Event streams last as long as their runs, and
    # revoking its own token would end the test early.
    (tmp_path / "schemathesis.toml").write_text(
        f"[dictionaries.ids]\nvalues = {ids}\n"
        '[parameters]\n"path.id" = {dictionary = "ids", probability = 0.8}\n'
    )
    done = subprocess.run(
        [
            *(COMMAND.with_name("schemathesis"), "run", f"{url}/openapi.json"),
            *("--header", f"Authorization: Bearer {token}", "--checks", "not_a_server_error"),
            *("--exclude-operation-id", "follow_run", "--exclude-operation-id", "revoke_token"),
            *("--max-examples", "15", "--seed", "0", "--phases", "coverage,fuzzing"),
            *("--suppress-health-check", "all", "--generation-database", "none"),
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    print(done.stdout[-600:])
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr
