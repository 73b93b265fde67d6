"""Slow, lossy and indirect links."""

import json
import os
import subprocess
import threading

import httpx
import pytest

from rarefed import Client
from rarefed_shared import documents
from rarefed_shared.service.serving import HttpOptions
from tests.support import cohorts, processes, programs
from tests.support.relay import Relay
from tests.support.reverse_proxy import nginx
from tests.support.waiting import free_port, until


def test_a_slow_link_makes_progress_and_one_that_dies_in_mid_transfer_is_noticed(stack):
    client = stack.federation(sizes={"near": 200})
    relays = {name: Relay(stack.grpc_port, connect=True, rate=30_000) for name in ("slow", "dying")}
    with relays["slow"], relays["dying"]:
        nodes, runs = {}, {}
        for name, relay in relays.items():
            nodes[name] = stack.node(name, cohorts.frame(200), proxy=f"127.0.0.1:{relay.port}")
            training = {"rounds": 1, "hidden": [350, 350]}  # 1 MB: 33 s each way
            study = cohorts.quick(training, federation={"sites": ["near", name]})
            runs[name] = client.start(study).id
        until(lambda: relays["dying"].passed > 200_000)
        relays["dying"].partition()
        until(lambda: client.run(runs["slow"]).waiting_codes == {"slow": "slow"}, 30)
        assert client.run(runs["slow"]).state == "running"
        until(lambda: not nodes["dying"].status().connected, 90)
        until(lambda: client.run(runs["dying"]).waiting_codes == {"dying": "not-connected"}, 90)
        client.cancel(runs["dying"])

        assert client.wait(runs["slow"]).state == "finished"
        assert relays["slow"].passed > 2_000_000
        assert len(relays["slow"].requests) == 2  # enrolment, and one stream that never dropped


def test_a_run_finishes_with_two_percent_of_packets_lost(tmp_path):
    if os.geteuid():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs root")
    sites = []
    for name, rows in cohorts.frames().items():
        sites += ["--site", f"{name}={cohorts.write_site(tmp_path / name, rows)}"]
    (tmp_path / "study.yaml").write_text(documents.to_yaml(cohorts.quick({"hidden": [128, 128]})))
    iptables = programs.find("iptables")
    script = f"""ip link set lo up mtu 1500 gso_max_segs 1
        {iptables} -A INPUT -m statistic --mode random --probability 0.02 -j DROP
        "$@" && {iptables} -nvxL INPUT > dropped"""
    simulate = (processes.COMMAND, "simulate", "study.yaml", "--out", "out", *sites)
    subprocess.run(
        ["unshare", "--net", "sh", "-ec", script, "-", *simulate], cwd=tmp_path, check=True
    )
    assert int((tmp_path / "dropped").read_text().splitlines()[-1].split()[0]) > 20
    assert json.loads((tmp_path / "out/result.json").read_text())["state"] == "finished"


def test_waiting_rides_out_a_proxys_502(stack):
    http = HttpOptions(port=free_port())
    stack.federation(http=http)
    stack.stop("north")
    run = stack.client.start(cohorts.quick())
    stack.stop("aggregator")
    with nginx(stack.folder, {"hub": http.port}) as url, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", str(stack.folder / "authority.pem"))
        assert httpx.get(f"{url}/hub/healthz").status_code == 502
        back = threading.Timer(1, lambda: (stack.aggregator(http=http), stack.node("north")))
        back.start()
        try:
            assert Client(f"{url}/hub", stack.token).wait(run.id).state == "finished"
        finally:
            back.join()


def test_a_standby_is_ready_and_passes_everything_on_until_it_leads(fleet, postgres_url):
    port = free_port()
    options = [
        "--database",
        postgres_url,
        "--replica-host",
        "127.0.0.1",
        "--grpc-host",
        "127.0.0.1",
    ]
    options += ["--public-host", f"127.0.0.1:{port}"]
    leader = fleet.aggregator(*options, name="leader")
    until(lambda: httpx.get(f"{leader.url}/readyz").is_success)
    standby = fleet.aggregator(*options, name="standby", grpc_port=port)
    until(lambda: httpx.get(f"{standby.url}/readyz").is_success)
    fleet.nodes(standby, cohorts.frames())
    assert "site connected" in fleet.log("leader") and "ready" not in fleet.log("standby")
    assert httpx.get(f"{standby.url}/metrics", headers={"Authorization": "Bearer x"}).text == ""
    heard = []
    assert standby.wait(standby.start(cohorts.quick()).id, heard.append).state == "finished"
    assert sum(one.type == "round" for one in heard) == 3
    run = standby.start(cohorts.quick({"rounds": 60}))
    until(lambda: leader.run(run.id).round)
    fleet.kill("leader")
    assert standby.wait(run.id).round == 60
