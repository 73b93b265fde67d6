"""Proxies, clocks, disks and caches, as hospitals have them."""

import base64
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import timedelta

import pytest

from rarefed.commands import output
from rarefed_aggregator.access import authority
from rarefed_node.link import proxy
from rarefed_node.link.doctor import examine
from rarefed_node.link.identity import Identity
from rarefed_shared import extras
from rarefed_shared.errors import InputError
from rarefed_shared.service import disks
from tests.support import cohorts
from tests.support.relay import Relay


@pytest.mark.parametrize(
    ("environment", "address", "expected"),
    [
        ({"HTTPS_PROXY": "http://p:3128"}, "hub.example.org:7443", "p:3128"),
        ({"https_proxy": "p:3128", "HTTPS_PROXY": "q:1"}, "hub.example.org:7443", "p:3128"),
        ({"https_proxy": "http://p/"}, "hub.example.org:7443", "p:80"),
        ({"https_proxy": "p:1"}, "127.0.0.1:7443", "None"),
        ({"https_proxy": "p:1", "NO_PROXY": "a, .example.org"}, "hub.example.org:7443", "None"),
        ({"https_proxy": "p:1", "no_proxy": "ample.org"}, "hub.example.org:7443", "p:1"),
        ({"https_proxy": "p:1", "no_proxy": "192.0.2.0/24"}, "192.0.2.7:7443", "None"),
        ({"https_proxy": "p:1", "no_proxy": "*"}, "hub.example.org:7443", "None"),
    ],
)
def test_the_environments_proxy(monkeypatch, environment, address, expected):
    monkeypatch.setattr(os, "environ", environment)
    assert str(proxy.for_address(address, None)) == expected


@pytest.mark.parametrize(
    "wrong", ["https://u:secret@127.0.0.1:1", "socks5://127.0.0.1:1", "a:secret"]
)
def test_a_proxy_that_cannot_be_used_is_refused_at_the_start(stack, wrong):
    stack.aggregator()
    with pytest.raises(InputError, match="--proxy") as refusal:
        stack.node("north", cohorts.frame(30), proxy=wrong)
    assert "secret" not in str(refusal.value)


def test_the_link_and_the_doctor_both_log_in_to_a_stated_proxy(stack, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    stack.aggregator()
    with Relay(stack.grpc_port, connect=True) as relay:
        stated = f"ward:p%40ss@127.0.0.1:{relay.port}"
        stack.node("north", cohorts.frame(100), proxy=stated)
        assert stack.finish(cohorts.quick()).state == "finished"
        identity = Identity.load(stack.folder / "north/state")
        assert all(one.ok for one in examine(identity, identity.addresses[0], stated))
    login = base64.b64encode(b"ward:p@ss").decode()
    assert len(relay.heads) == 4 and all(f"Basic {login}" in head for head in relay.heads)


def test_a_slow_clock_is_named(stack, monkeypatch):
    monkeypatch.setattr(authority, "_CLOCK_SKEW", timedelta(hours=-3))  # so it is three hours ahead
    stack.aggregator()
    with pytest.raises(InputError, match=r"not yet valid.*Check both clocks"):
        stack.node("north", cohorts.frame(30))


def test_state_on_a_networks_disk_has_no_write_ahead_log(stack, tmp_path, monkeypatch):
    (mounts := tmp_path / "mounts").write_text(f"a / ext4 rw\nb {tmp_path} nfs4 rw\n")
    monkeypatch.setattr(disks, "MOUNTS", mounts)
    stack.federation()
    assert stack.finish(cohorts.quick()).state == "finished"
    for file in ("aggregator/aggregator.db", "north/state/node.db"):
        with closing(sqlite3.connect(tmp_path / file)) as db:
            assert db.execute("PRAGMA journal_mode").fetchone() != ("wal",)


def test_a_missing_extra_says_how_to_add_it():
    extras.require("paper", "It", "json")
    with pytest.raises(InputError, match=r'pip install "\.\[paper\]"'):
        extras.require("paper", "It", "json", "no_such_library")


def test_the_demos_path_needs_no_extra(tmp_path):
    script = """
import sys
sys.modules.update(dict.fromkeys(["torch", "sklearn", "matplotlib"]))
import rarefed_aggregator.service, rarefed_node.service, rarefed.prediction, rarefed.commands.main
from rarefed_node.training.trainer import Trainer
Trainer().warm_up()
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_variables_are_set_in_the_words_of_the_machines_shell(monkeypatch):
    assert output.setting(A="1", B="2") == "export A=1 B=2"
    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", "win32")
        assert output.setting(A="1", B="2") == "$env:A='1'; $env:B='2'"
