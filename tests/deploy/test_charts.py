import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from tests.support import cohorts
from tests.support.real_data import ROOT
from tests.support.waiting import until

CHARTS = ROOT / "deploy/helm"
STANDBY = {"postgresSecret": "rarefed", "replicas": 2}
VARIANTS = [
    ("coordinator", {}),
    (
        "coordinator",
        STANDBY
        | {
            "publicHosts": ["a.example.org", "b.example.org:443"],
            "http": {"tlsSecret": "tls"},
            "ingress": {"enabled": True, "host": "a.example.org", "tlsSecret": "tls"},
            "serviceMonitor": {"enabled": True, "tokenSecret": "viewer"},
        },
    ),
    ("site", {"data": {"claim": "exports"}}),
    (
        "site",
        {
            "data": {"sqlSecret": "warehouse"},
            "gpu": 1,
            "proxy": "http://proxy.example.org:3128",
            "api": {"tlsSecret": "tls", "from": [{"podSelector": {}}]},
        },
    ),
]
# Enough of the Prometheus operator's definition for the API server to know the kind.
SERVICE_MONITORS = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicemonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {plural: servicemonitors, kind: ServiceMonitor}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""


def render(engine, chart, values, release="test", check=True):
    command = ("helm", "template", release, CHARTS / chart, "--values=-")
    return engine.run(*command, input=json.dumps(values), check=check)


@pytest.fixture(scope="module")
def kubectl(engine, tmp_path_factory):
    """A real API server and the Deployment controllers. There is no kubelet, so no pod runs."""
    folder = tmp_path_factory.mktemp("kubernetes")
    (key := folder / "key.pem").touch()
    engine.run("openssl", "genrsa", "-out", key)
    (folder / "tokens").write_text("test-token,admin,1,system:masters\n")
    config = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "users": [{"name": "test", "user": {"token": "test-token"}}],
        "clusters": [
            {
                "name": "test",
                "cluster": {"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": True},
            }
        ],
    }
    (folder / "config").write_text(json.dumps(config))
    # The API server will not advertise a loopback address, so the namespace gets one of its own.
    engine.run("ip", "link", "add", "near", "type", "veth", "peer", "name", "far")
    engine.run("ip", "address", "add", "192.0.2.1/32", "dev", "near")
    daemons = [
        engine.daemon("etcd", f"--data-dir={folder}/etcd"),
        engine.daemon(
            *("kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", f"--cert-dir={folder}"),
            *("--bind-address=127.0.0.1", "--advertise-address=192.0.2.1"),
            *(f"--token-auth-file={folder}/tokens", "--disable-admission-plugins=ServiceAccount"),
            *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
            *("--service-account-issuer=test", "--service-cluster-ip-range=198.51.100.0/24"),
        ),
    ]

    def run(*arguments, **options):
        base = ("kubectl", f"--kubeconfig={folder}/config", f"--cache-dir={folder}/cache")
        return engine.run(*base, *arguments, **options)

    run.config = folder / "config"
    until(lambda: run("get", "namespace", "default", check=False).returncode == 0, 90)
    labels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
    run("label", "namespace", "default", *labels)
    run("apply", "-f-", input=SERVICE_MONITORS)
    run("wait", "--for=condition=Established", "crd/servicemonitors.monitoring.coreos.com")
    daemons.append(
        engine.daemon(
            *("kube-controller-manager", f"--kubeconfig={folder}/config", "--secure-port=0"),
            *("--controllers=deployment,replicaset", "--leader-elect=false"),
        )
    )
    yield run
    for daemon in daemons:
        daemon.kill()


@pytest.mark.parametrize(("chart", "values"), VARIANTS)
def test_lint_and_a_server_side_dry_run(engine, kubectl, chart, values):
    engine.run("helm", "lint", "--strict", CHARTS / chart, "--values=-", input=json.dumps(values))
    manifests = render(engine, chart, values).stdout
    dry_run = ("apply", "--dry-run=server", "--validate=strict", "-f-")
    assert kubectl(*dry_run, input=manifests).stderr == ""
    loosened = manifests.replace("runAsNonRoot: true", "runAsNonRoot: false")
    assert "PodSecurity" in kubectl(*dry_run, input=loosened).stderr


@pytest.mark.parametrize(
    ("values", "message"), [({"replicas": 2}, "needs PostgreSQL"), ({"replica": 2}, "replica")]
)
def test_wrong_values_are_refused(engine, values, message):
    done = render(engine, "coordinator", values, check=False)
    assert done.returncode and message in done.stderr


def test_helm_and_kubectl_wait_for_an_install_and_an_update_with_a_standby(engine, kubectl):
    """The test is the kubelet. That a standby passes its probe is shown with real processes."""
    ready = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}

    def mark_ready():
        pods = json.loads(kubectl("get", "pods", "-ojson").stdout)["items"]
        for name in (pod["metadata"]["name"] for pod in pods):
            kubectl(
                "patch", "pod", name, "--subresource=status", "-p", json.dumps(ready), check=False
            )
        return [pod["spec"]["containers"][0] for pod in pods]

    for tag in ("first", "next"):
        values = STANDBY | {"image": {"tag": tag}, "grpc": {"service": {"type": "ClusterIP"}}}
        helm = ("helm", "upgrade", "--install", "test", CHARTS / "coordinator", "--values=-")
        options = (f"--kubeconfig={kubectl.config}", "--wait", "--timeout=60s")
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(engine.run, *helm, *options, input=json.dumps(values))
            until(lambda waiting=waiting: mark_ready() is not None and waiting.done(), 70)
            waiting.result()
        kubectl("rollout", "status", "deploy/test-coordinator", "--timeout=20s")
        containers = mark_ready()
        assert [one["image"] for one in containers] == [f"rarefed-aggregator:{tag}"] * 2
        assert "RAREFED_REPLICA_HOST" in [one["name"] for one in containers[0]["env"]]


def test_the_manuals_commands_install_both_charts(engine, kubectl, tmp_path):
    blocks = re.findall(r"```sh\n(kubectl.*?)```", (ROOT / "docs/deploy.md").read_text(), re.S)
    (tmp_path / "deploy").symlink_to(ROOT / "deploy")
    (tmp_path / "invitation").write_text("an invitation")
    (tmp_path / "site.yaml").write_text("source: /data/patients.csv\n")
    where = {"KUBECONFIG": str(kubectl.config), "KUBECACHEDIR": str(tmp_path / "cache")}
    engine.run("bash", "-e", "-c", "".join(blocks), cwd=tmp_path, env=where)
    used = kubectl("get", "deploy", "hub-coordinator", "north-site", "-ojson").stdout
    assert json.loads(kubectl("get", "secret", "rarefed", "-ojson").stdout)["data"].keys() == set(
        re.findall(r'"key": "(.*)",\s*"name": "rarefed"', used)
    )
    kubectl("get", "secret", re.search(r'"secretName": "(.*)"', used)[1])
    engine.run("helm", "uninstall", "hub", "north", env=where)


@pytest.mark.parametrize(("chart", "values"), VARIANTS[1:])
def test_dns_is_allowed_on_openshifts_port_too(engine, chart, values):
    documents = filter(None, yaml.safe_load_all(render(engine, chart, values).stdout))
    (policy,) = (one for one in documents if one["kind"] == "NetworkPolicy")
    ports = [port for rule in policy["spec"]["egress"] for port in rule["ports"]]
    assert all({"port": port, "protocol": "UDP"} in ports for port in (53, 5353))


def test_the_rendered_pods_finish_a_run(engine):
    def play(chart, values, release, invitation=""):
        # Podman 4.3 cannot mount a Secret, so a ConfigMap stands in for it at the same path.
        rendered = render(engine, chart, values, release).stdout
        rendered = rendered.replace("secret: {secretName:", "configMap: {name:")
        kinds = ("Deployment", "ConfigMap", "PersistentVolumeClaim")
        documents = [one for one in yaml.safe_load_all(rendered) if one and one["kind"] in kinds]
        metadata, data = {"name": f"{release}-invitation"}, {"invitation": invitation}
        documents.append(
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
        )
        engine.run(
            "podman", "kube", "play", "--network=pods", "-", input=yaml.safe_dump_all(documents)
        )
        names = ("podman", "ps", f"--filter=name=^{release}-", "--format={{.Names}}")
        return engine.run(*names).stdout.strip()

    def command(*arguments, **options):
        script = 'RAREFED_TOKEN=$(cat /state/admin.token) exec rarefed "$@"'
        return engine.run(
            "podman", "exec", "-i", aggregator, "sh", "-c", script, "-", *arguments, **options
        )

    engine.run("podman", "network", "create", "pods")
    try:
        aggregator = play("coordinator", {"publicHosts": ["hub-coordinator-pod-0"]}, "hub")
        until(lambda: command("probe", check=False).returncode == 0)
        nodes = []
        for name, rows in cohorts.frames({"north": 300, "south": 200}).items():
            engine.run("podman", "volume", "create", f"{name}-data")
            where = engine.run(
                "podman", "volume", "inspect", "-f", "{{.Mountpoint}}", f"{name}-data"
            )
            rows.to_csv(f"{where.stdout.strip()}/patients.csv")
            values = {
                "invitationSecret": f"{name}-invitation",
                "data": {"claim": f"{name}-data"},
                "siteFile": "source: /data/patients.csv\npolicy: {approval: auto}\n",
            }
            nodes.append(play("site", values, name, command("sites", "invite", name).stdout))
        until(lambda: command("sites", "list").stdout.count("online") == 2, 90)
        for node in nodes:
            engine.run("podman", "exec", node, "rarefed", "probe")
        study = cohorts.quick().model_dump_json()
        run = json.loads(
            command("runs", "start", "/dev/stdin", "--wait", "--json", input=study).stdout
        )
        assert (run["state"], run["masked"], list(run["sites"])) == (
            "finished",
            True,
            ["north", "south"],
        )
    except AssertionError:
        print(
            engine.run(
                "sh", "-c", "podman ps -a; podman ps -aq | xargs -n1 podman logs 2>&1", check=False
            ).stdout
        )
        raise
    finally:
        engine.clear()
