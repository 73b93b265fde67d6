"""Real processes are killed, frozen and cut off. Masking is on, as it is by default."""

import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time

import httpx
import pytest

from rarefed import Client, NodeClient
from rarefed.simulation.in_process import federate
from tests.support import cohorts, postgres, private
from tests.support.figures import DEFAULT_POLICY
from tests.support.processes import rarefed
from tests.support.relay import Relay
from tests.support.waiting import free_port, until


def undisturbed(rounds):
    return federate(cohorts.quick({"rounds": rounds}), cohorts.cohorts(), 5)[0].model_sha256


def advances(client, run_id, seconds=60):
    before = until(lambda: client.run(run_id), seconds).round
    until(lambda: (run := client.run(run_id)).round > before or run.state == "finished", seconds)


def assert_unharmed(client, run_id):
    run = client.wait(run_id)
    assert (run.state, run.masked) == ("finished", True), run.error
    assert run.model_sha256 == undisturbed(run.round)
    rounds = list(client.rounds(run_id))
    assert [one.round for one in rounds] == list(range(1, run.round + 1))
    assert not any(one.missing for one in rounds)


def test_50_random_kills(fleet, database_url):
    """Half on each database."""
    client = fleet.aggregator("--database", database_url)
    fleet.nodes(client, cohorts.frames())
    dice, runs = random.Random(database_url[:6]), []
    for _ in range(25):
        # Runs are short, so that kills also fall on profiling, calibration and evaluation.
        if not runs or until(lambda: client.run(runs[-1])).state == "finished":
            runs.append(client.start(cohorts.quick({"rounds": 25})).id)
        else:
            advances(client, runs[-1])
        time.sleep(dice.uniform(0, 0.12))
        victim = dice.choice(["aggregator", "aggregator", *cohorts.SITES])
        fleet.kill(victim)
        fleet.start(victim)
    assert len(runs) > 1
    for run_id in runs:
        assert_unharmed(client, run_id)


@pytest.mark.parametrize("recipe", ["default", "regression"])
def test_a_node_whose_linear_algebra_rounds_otherwise_follows_and_is_killed(fleet, recipe):
    client = fleet.aggregator()
    fleet.environment["OPENBLAS_CORETYPE"] = "Nehalem"
    fleet.nodes(client, cohorts.frames())
    run = client.start(
        cohorts.study(recipe=recipe, training={"firth": True} if recipe == "regression" else {})
    )
    while (now := client.run(run.id)).state in ("waiting", "running") and "fitting the" not in (
        now.activity or ""
    ):
        pass
    fleet.kill("north")
    fleet.start("north")
    until(lambda: client.run(run.id).state in ("finished", "failed"), 60)
    assert client.run(run.id).within_site_auroc > 0.6


def test_a_silent_partition_is_noticed_and_work_is_delivered_afterwards(fleet):
    with Relay(fleet.grpc_port) as relay:
        client = fleet.aggregator(
            "--public-host", f"127.0.0.1:{relay.port}", "--grpc-host", "127.0.0.1"
        )
        nodes = fleet.nodes(client, cohorts.frames())
        run = client.start(cohorts.quick({"rounds": 150}))
        advances(client, run.id)
        relay.partition()
        until(
            lambda: (
                {site.state for site in client.sites()} == {"offline"}
                and not any(node.status().connected for node in nodes.values())
            ),
            30,
        )
        assert client.run(run.id).state == "waiting"
        relay.heal()
        assert_unharmed(client, run.id)


def test_sigterm_drains_cleanly(fleet):
    client = fleet.aggregator()
    fleet.nodes(client, cohorts.frames())
    run = client.start(cohorts.quick({"rounds": 150}))
    for name in ("north", "aggregator"):
        advances(client, run.id)
        assert fleet.kill(name, signal.SIGTERM) == 0
        assert all(json.loads(line)["level"] != "error" for line in fleet.log(name).splitlines())
        fleet.start(name)
    assert_unharmed(client, run.id)


@pytest.mark.parametrize("name", ["aggregator", "north"])
def test_a_disk_that_takes_no_more_pauses_work_and_loses_nothing(fleet, name):
    client = fleet.aggregator()
    fleet.nodes(client, cohorts.frames())
    run = client.start(cohorts.quick({"rounds": 150}))
    advances(client, run.id)
    # A limit on file size fails writes as a full disk does, and needs no privileges.
    process, unlimited = fleet.processes[name], resource.RLIM_INFINITY
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (1, unlimited))
    stalled = until(lambda: (found := client.run(run.id)).state == "waiting" and found)
    assert "disk" in f"{stalled.activity} {stalled.waiting_reasons}"
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    assert_unharmed(client, run.id)
    assert process.poll() is None


def test_a_database_outage_pauses_work_and_loses_nothing(fleet, postgres_server, postgres_url):
    client = fleet.aggregator("--database", postgres_url)
    fleet.nodes(client, cohorts.frames())
    run = client.start(cohorts.quick({"rounds": 150}))
    advances(client, run.id)
    postgres_server.stop()
    try:
        until(lambda: httpx.get(f"{client.url}/readyz").status_code == 503)
        assert httpx.get(f"{client.url}/healthz").status_code == 200
    finally:
        postgres_server.start()
    assert_unharmed(client, run.id)
    assert postgres.PASSWORD not in fleet.log("aggregator")


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_standby_takes_over_mid_run(fleet, postgres_url, how):
    ports = fleet.grpc_port, free_port()
    options = ["--database", postgres_url, "--grpc-host", "127.0.0.1"]
    options += [f"--public-host=127.0.0.1:{port}" for port in ports]
    first = fleet.aggregator(*options, name="first")
    fleet.nodes(first, cohorts.frames())
    second = fleet.aggregator(*options, name="second", grpc_port=ports[1])
    until(lambda: "standing by" in httpx.get(f"{second.url}/readyz").text)
    run = first.start(cohorts.quick({"rounds": 200}))
    advances(first, run.id)
    fleet.processes["first"].send_signal(how)
    if how == signal.SIGKILL:
        advances(second, run.id, 10)
    else:
        until(lambda: second.run(run.id), 10)
        # The old leader wakes with the nodes still connected to it, and must commit nothing.
        fleet.processes["first"].send_signal(signal.SIGCONT)
        until(lambda: "standing by" in httpx.get(f"{first.url}/readyz").text)
    assert_unharmed(second, run.id)


def test_a_backup_taken_mid_run_restores_and_finishes(fleet, request, database_url):
    on_postgres = database_url.startswith("postgresql")
    client = fleet.aggregator(*["--database", database_url] * on_postgres)
    fleet.nodes(client, cohorts.frames())
    run = client.start(cohorts.quick({"rounds": 300}))
    advances(client, run.id)
    if on_postgres:
        dump, restored = (
            fleet.folder / "dump",
            request.getfixturevalue("postgres_server").new_database(),
        )
        subprocess.run([postgres.program("pg_dump"), "-Fc", "-f", dump, database_url], check=True)
        subprocess.run([postgres.program("pg_restore"), "-d", restored, dump], check=True)
    else:
        rarefed(
            "aggregator",
            "backup",
            "--state",
            fleet.folder / "aggregator",
            "--out",
            fleet.folder / "restored",
        )
    advances(client, run.id)
    fleet.kill("aggregator")
    options = ["--database", restored] if on_postgres else []
    client = fleet.aggregator(*options, name="restored")
    assert_unharmed(client, run.id)
    token = rarefed(
        "aggregator", "recover-token", "--state", fleet.folder / "restored", *options
    ).stdout
    assert Client(client.url, token).run(run.id).state == "finished"


def test_a_site_that_is_revoked_and_invited_again_goes_on_with_the_run(fleet):
    client = fleet.aggregator()
    fleet.nodes(client, cohorts.frames())
    run = client.start(cohorts.quick({"rounds": 150}))
    advances(client, run.id)
    client.revoke("south")
    fleet.kill("south")
    shutil.rmtree(fleet.folder / "south/state")
    fleet.nodes(client, {"south": fleet.folder / "south/site.yaml"})
    assert_unharmed(client, run.id)


def test_nodes_whose_arithmetic_differs_finish_together(fleet):
    older = {"OPENBLAS_CORETYPE": "Prescott", "NPY_DISABLE_CPU_FEATURES": "X86_V3 X86_V4"}
    newer = {"OPENBLAS_CORETYPE": "Haswell"}
    probe = (
        "import numpy as n; x = n.random.default_rng(0).random((64, 64)); "
        "print(n.linalg.solve(x, n.exp(x)).tobytes().hex())"
    )
    bits = {
        subprocess.check_output([sys.executable, "-c", probe], env=os.environ | processor)
        for processor in (older, newer)
    }
    assert len(bits) == 2
    fleet.environment = newer
    client, rows = fleet.aggregator(), cohorts.frames()
    torch = cohorts.write_site(fleet.folder / "west", rows["west"], engine="torch")
    nodes = fleet.nodes(client, {"north": rows["north"], "west": torch})
    fleet.environment = older
    nodes |= fleet.nodes(client, {"south": rows["south"]})
    small = {"rounds": 3, "local_steps": 4, "hidden": [4]}
    for study in (cohorts.study(training=small), cohorts.quick({"strategy": "fedyogi"})):
        run = client.wait(client.start(study).id)
        assert (run.state, run.masked, len(run.sites)) == ("finished", True, 3), run.error
    assert not any(node.status().alarms for node in nodes.values())


def test_private_runs_under_kills_a_full_disk_and_a_restored_backup(fleet):
    """The budget has room for just these runs. One node's arithmetic differs."""
    client, rows = fleet.aggregator(), cohorts.frames(private.SIZES)
    policy, dice = DEFAULT_POLICY | {"max_epsilon": 12}, random.Random(0)
    nodes = fleet.nodes(client, {"north": rows.pop("north")}, policy=policy)
    fleet.environment = {
        "OPENBLAS_CORETYPE": "Prescott",
        "NPY_DISABLE_CPU_FEATURES": "X86_V3 X86_V4",
    }
    nodes |= fleet.nodes(client, rows, policy=policy)

    def goes_on(run_id):
        before = until(lambda: client.run(run_id), 60).activity
        until(lambda: (run := client.run(run_id)).activity != before or run.state == "finished", 60)

    runs = [client.start(private.study(seed=seed)).id for seed in range(3)]
    for _ in range(8):
        goes_on(dice.choice(runs))
        time.sleep(dice.uniform(0, 0.03))
        fleet.kill(victim := dice.choice(["aggregator", *nodes]))
        fleet.start(victim)
    assert {until(lambda: client.wait(one), 60).state for one in runs} == {"finished"}  # noqa: B023

    last = client.start(private.study()).id
    until(lambda: "training" in client.run(last).activity)
    process, unlimited = fleet.processes["south"], resource.RLIM_INFINITY
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (1, unlimited))
    until(lambda: client.run(last).waiting_codes.get("south") == "disk")
    folders = "--state", fleet.folder / "aggregator", "--out", fleet.folder / "restored"
    rarefed("aggregator", "backup", *folders)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    first = client.wait(last)
    fleet.kill("aggregator")
    client = fleet.aggregator(name="restored")
    again = until(lambda: client.wait(last), 60)
    assert (again.model_sha256, again.pooled) == (first.model_sha256, first.pooled)
    refused = client.wait(client.start(private.study(0.01)).id)
    assert first.state == "finished" and "has 0 left" in refused.error
    for name in nodes:
        node = NodeClient.of_state(fleet.folder / name / "state")
        assert node.status().budget.spent == 12 and not node.status().alarms
