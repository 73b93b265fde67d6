import json
import re

from tests.support import cohorts
from tests.support.real_data import ROOT
from tests.support.waiting import until

DEPLOY = ROOT / "deploy"


class Compose:
    def __init__(self, engine, file, **environment):
        self.engine, self._file, self._environment = engine, file, environment

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if failure:
            print(self("logs", "--tail=15", check=False).stdout)
        self("down", "--volumes", "--timeout=1")

    def __call__(self, *arguments, check=True):
        command = ("docker-compose", "-f", self._file, *arguments)
        return self.engine.run(*command, cwd=DEPLOY, env=self._environment, check=check)

    def up(self):
        self("up", "--detach", "--no-build")

    def container(self, service):
        return self("ps", "--all", "--quiet", service).stdout.strip()

    def inside(self, service, *command, check=True):
        return self.engine.run("podman", "exec", self.container(service), *command, check=check)

    def sign_in(self):
        self.token = until(
            lambda: self.inside("aggregator", "cat", "/state/admin.token", check=False).stdout
        )

    def api(self, route, *options):
        """Empty while the aggregator is away."""
        login = ("-H", f"Authorization: Bearer {self.token}")
        url = f"http://127.0.0.1:8000/v1/{route}"
        return json.loads(
            self.engine.run("curl", "-sfm5", *login, *options, url, check=False).stdout or "{}"
        )

    def online(self):
        return sum(site["state"] == "online" for site in self.api("sites"))


def test_the_images(engine):
    def has(image, module):
        return not engine.run(
            "podman",
            "run",
            "--rm",
            "--network=none",
            "--entrypoint=python",
            image,
            "-c",
            f"import {module}",
            check=False,
        ).returncode

    assert has("rarefed-node:0.2.0", "numba") and has("rarefed-aggregator", "rarefed_aggregator")
    assert not has("rarefed-node:0.2.0", "torch") and not has("rarefed-aggregator", "numba")
    find = ("--entrypoint=find", "rarefed-node:0.2.0", "/opt", "/state", "-name", "*.nbc")
    assert engine.run("podman", "run", "--rm", "--network=none", *find).stdout == ""
    print(engine.run("podman", "images").stdout)


def test_the_demo_stack_survives_dockers_proxy_a_kill_and_a_down(engine, tmp_path):
    nowhere = dict.fromkeys(("httpProxy", "httpsProxy"), "http://127.0.0.1:9")
    (tmp_path / "config.json").write_text(json.dumps({"proxies": {"default": nowhere}}))
    with Compose(engine, "compose.yaml", DOCKER_CONFIG=str(tmp_path)) as compose:
        compose.up()
        compose.sign_in()
        assert compose.inside("site-1", "printenv", "HTTPS_PROXY").stdout == "http://127.0.0.1:9\n"
        until(lambda: compose.online() == 4, 180)

        readme = (ROOT / "README.md").read_text()
        start = re.search(r"^curl .*?@examples/synthetic.yaml.*?$", readme, re.M)[0]
        run = json.loads(
            engine.run("sh", "-c", start, cwd=DEPLOY, env={"TOKEN": compose.token}).stdout
        )
        route = f"runs/{run['id']}"
        until(lambda: "searching" in compose.api(route)["activity"])
        engine.run("podman", "kill", aggregator := compose.container("aggregator"))
        engine.run("podman", "start", aggregator, check=False)  # its restart policy may be first
        until(lambda: compose.api(route).get("state") == "finished", 180)
        result = compose.api(route)
        assert result["masked"] and result["within_site_auroc"] > 0.7

        for service in ("aggregator", "site-1"):
            engine.run("podman", "healthcheck", "run", compose.container(service))
            assert compose.inside(service, "id", "-u").stdout == "10001\n"
            mounts = compose.inside(service, "cat", "/proc/mounts").stdout
            assert re.search(r"^\S+ / \S+ ro,", mounts, re.M)
        assert (
            compose.inside(
                "site-1", "find", "/site", "/secrets", "-name", "*.csv", "-o", "-name", "password"
            ).stdout
            == "/site/rows.csv\n"
        )
        address = "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}"
        database = engine.run(
            "podman", "inspect", "-f", address, compose.container("database")
        ).stdout.strip()
        connect = (
            "python",
            "-c",
            f"import socket; socket.create_connection(('{database}', 5432), 2)",
        )
        compose.inside("aggregator", *connect)
        assert compose.inside("site-1", *connect, check=False).returncode

        compiled = ("find", "/state/compiled", "-name", "*.nbc", "-printf", "%p %T@\n")
        before = compose.inside("site-1", *compiled).stdout
        compose("stop", "--timeout=20")
        code = ("podman", "inspect", "-f", "{{.State.ExitCode}}")
        assert engine.run(*code, aggregator, compose.container("site-1")).stdout == "0\n0\n"
        compose("down")
        compose.up()
        until(lambda: compose.online() == 4, 120)
        assert compose.api(route) == result
        assert before and compose.inside("site-1", *compiled).stdout == before
        compose.api(f"{route}/rounds", "-d", '{"rounds": 1}')
        until(lambda: compose.api(route)["state"] == "finished")
        assert compose.api(route)["round"] == result["round"] + 1


def test_a_coordinator_and_a_site_from_their_own_files(engine, tmp_path):
    (folder := tmp_path / "site").mkdir()
    cohorts.write_site(folder, cohorts.frame(300))
    with (
        Compose(
            engine, "compose.coordinator.yaml", RAREFED_PUBLIC_HOST="aggregator"
        ) as coordinator,
        Compose(engine, "compose.site.yaml", RAREFED_SITE=str(folder)) as site,
    ):
        coordinator.up()
        coordinator.sign_in()
        invited = until(lambda: coordinator.api("sites", "-d", '{"name": "north"}'))
        (folder / "invitation").write_text(invited["invitation"])
        site.up()
        # This stands in for the wide-area network between the two.
        engine.run(
            "podman", "network", "connect", "rarefed-coordinator_default", site.container("node")
        )
        handshake = engine.run("curl", "-sS", "https://127.0.0.1:7443", check=False)
        assert "certificate" in handshake.stderr  # the port is published, and speaks TLS
        until(coordinator.online, 120)
        run = coordinator.api("runs", "-d", cohorts.quick().model_dump_json())
        until(lambda: coordinator.api(f"runs/{run['id']}")["state"] == "finished")
        assert "evaluate" in site.inside("node", "rarefed", "node", "ledger").stdout
        assert "ready" in engine.run("curl", "-sf", "http://127.0.0.1:8001/readyz").stdout
