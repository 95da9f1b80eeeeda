"""The chart and the Compose files, each read by its own tool."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from hopline.settings import PREFIX, Settings
from hopline.settings_loader import CONFIG_VARIABLE
from hopline.supervisor.child import kill_deadline
from hopline.wiring.checks import validate_topology
from tests.support.prerequisites import INSTALLED, find_program, require_version
from tests.support.proxies import DEPLOY
from tests.support.waiting import PATIENCE

CHART = DEPLOY / "helm/hopline"
REQUIRED_VALUES = {"baseUrl": "https://go.example.com", "secret": "urls"}
CLUSTER_VARIABLES = {
    "BASE_URL": "https://go.example.com",
    "CERTIFICATE": "/etc/hopline.pem",
    "POSTGRES_PASSWORD": "first",
    "VALKEY_PASSWORD": "second",
    "CLICKHOUSE_PASSWORD": "third",
}

# The least that each program must be, and how to ask it.
VERSIONS = {"helm": ("3.12", "version"), "docker-compose": ("2.20",)}


def run(program, *arguments, typed="", **variables):
    path = require_version(find_program(program, INSTALLED / "deploy/bin"), *VERSIONS[program])
    command = [path, *map(str, arguments)]
    # Without the user's variables, and so without their cluster.
    variables |= {"PATH": os.defpath, "KUBECONFIG": os.devnull}
    options = {"capture_output": True, "text": True, "timeout": PATIENCE}
    return subprocess.run(command, input=typed, env=variables, check=False, **options)


def helm(*command, **values):
    return run("helm", *command, CHART, "--values", "-", typed=json.dumps(REQUIRED_VALUES | values))


def render(**values):
    done = helm("template", "hopline", **values)
    assert done.returncode == 0, done.stderr
    objects = filter(None, yaml.safe_load_all(done.stdout))
    return {
        (each["kind"], each["metadata"]["name"].removeprefix("hopline-")): each["spec"]
        for each in objects
    }


def compose(file, **variables):
    file = DEPLOY / "docker" / file
    return run("docker-compose", "--file", file, "config", "--format", "json", **variables)


def services(file, **variables):
    done = compose(file, **variables)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def settings_of(variables):
    """Refuses a name or a value that Hopline would."""
    given = {name: value for name, value in variables.items() if name.startswith(PREFIX) and value}
    return Settings(**{name.removeprefix(PREFIX).lower(): value for name, value in given.items()})


def container_of(workload):
    [container] = workload["template"]["spec"]["containers"]
    return container


def pod_settings(workload):
    return settings_of({each["name"]: each.get("value") for each in container_of(workload)["env"]})


@pytest.fixture(scope="module")
def chart():
    return render()


@pytest.fixture(scope="module")
def workloads(chart):
    return {
        role: spec for (kind, role), spec in chart.items() if kind in ("StatefulSet", "Deployment")
    }


def test_every_variable_in_a_deployment_file_is_a_setting():
    files = [file for file in DEPLOY.rglob("*") if file.is_file() and file.suffix != ".pyc"]
    files += (DEPLOY.parent / "src/hopline/ops/setup/templates").iterdir()
    files.append(DEPLOY.parent / "docs/how-to/deploy.md")
    named = {name for file in files for name in re.findall(r"HOPLINE_[A-Z_]+", file.read_text())}
    known = {PREFIX + name.upper() for name in Settings.model_fields} | {CONFIG_VARIABLE}
    assert "HOPLINE_DATA" in named
    assert named - known == set()


def test_the_chart_passes_lint():
    done = helm("lint", "--strict")
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_role_is_unprivileged_and_probed_where_it_listens(chart, workloads):
    assert set(workloads) == {"edge", "admin", "worker"}
    for role, workload in workloads.items():
        pod, container = workload["template"], container_of(workload)
        settings = pod_settings(workload)
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        probes = {name: probe["httpGet"] for name, probe in container.items() if "Probe" in name}
        own = {"edge": settings.port, "admin": settings.admin_port, "worker": settings.metrics_port}
        assert container["args"] == [role]
        assert {ports[probe["port"]] for probe in probes.values()} == {own[role]}
        assert probes["livenessProbe"]["path"] == "/-/health"
        assert role == "worker" or probes["readinessProbe"]["path"] == "/-/ready"
        assert pod["metadata"]["annotations"]["prometheus.io/port"] == str(settings.metrics_port)
        assert (settings.metrics_host, settings.workers) == ("0.0.0.0", 1)
        assert pod["spec"]["securityContext"]["runAsNonRoot"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert pod["spec"]["enableServiceLinks"] is False
        assert pod["spec"]["terminationGracePeriodSeconds"] > kill_deadline(settings)
        budget = chart["PodDisruptionBudget", role]
        assert budget == {
            "maxUnavailable": 1,
            "selector": {"matchLabels": pod["metadata"]["labels"]},
        }
        assert role == "worker" or chart["Service", role]["selector"] == pod["metadata"]["labels"]


def test_a_spool_outlives_its_pod_which_waits_to_drain_it(workloads):
    edge, settings = workloads["edge"], pod_settings(workloads["edge"])
    [claim] = edge["volumeClaimTemplates"]
    mounts = {mount["name"]: mount["mountPath"] for mount in container_of(edge)["volumeMounts"]}
    assert settings.data.is_relative_to(mounts[claim["metadata"]["name"]])
    assert set(edge["persistentVolumeClaimRetentionPolicy"].values()) == {"Retain"}
    assert (settings.stop_delay, settings.spool_drain_timeout) == (10, 3600)


def test_only_a_role_without_an_autoscaler_has_a_number_of_replicas(chart, workloads):
    target = chart["HorizontalPodAutoscaler", "edge"]["scaleTargetRef"]
    assert (target["kind"], target["name"]) == ("StatefulSet", "hopline-edge")
    assert [workloads[role].get("replicas") for role in ("edge", "admin", "worker")] == [None, 2, 2]


def test_an_edge_may_stop_without_a_delay_but_not_without_draining():
    edge = render(edge={"stopDelaySeconds": 0})["StatefulSet", "edge"]
    assert pod_settings(edge).stop_delay is None
    refusal = helm("template", "hopline", edge={"spool": {"drainSeconds": 0}})
    assert "drainSeconds" in refusal.stderr


def test_the_admins_ingress_takes_an_import_of_any_size():
    admin = {"ingress": {"enabled": True, "hosts": ["a"], "annotations": {"own": "kept"}}}
    done = helm("template", "hopline", admin=admin, settings={"TRUSTED_PROXIES": "10.0.0.0/8"})
    assert '/proxy-body-size":"0"' in done.stdout
    assert '"own":"kept"' in done.stdout


def test_the_edges_ingress_has_room_for_the_longest_target():
    edge = {"ingress": {"enabled": True, "hosts": ["a"]}}
    done = helm("template", "hopline", edge=edge, settings={"TRUSTED_PROXIES": "10.0.0.0/8"})
    assert '/proxy-buffer-size":"32k"' in done.stdout


def test_values_reach_the_objects():
    chart = render(
        broker="kafka",
        settings={"TRUSTED_PROXIES": ["10.0.0.0/8", "::1"], "WARM_LINKS": 5_000_000, "workers": 3},
        edge={"ingress": {"enabled": True, "hosts": ["go.example.com"], "tlsSecret": "tls"}},
        worker={"autoscaling": {"enabled": True}},
    )
    edge = chart["StatefulSet", "edge"]
    settings = pod_settings(edge)
    assert (len(settings.trusted_proxies), settings.warm_links, settings.workers) == (
        2,
        5_000_000,
        3,
    )
    secrets = {each["name"] for each in container_of(edge)["env"] if "valueFrom" in each}
    assert secrets == {"HOPLINE_DATABASE_URL", "HOPLINE_CLICKHOUSE_URL", "HOPLINE_KAFKA_SERVERS"}
    [rule] = chart["Ingress", "edge"]["rules"]
    assert rule["http"]["paths"][0]["backend"]["service"]["name"] == "hopline-edge"
    assert ("Ingress", "admin") not in chart
    assert chart["HorizontalPodAutoscaler", "worker"]["scaleTargetRef"]["kind"] == "Deployment"


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"baseUrl": ""}, "baseUrl must"),
        ({"secret": ""}, "secret must"),
        ({"broker": "none"}, "redis or kafka"),
        ({"settings": {"DATA": "/tmp"}}, "settings.DATA"),
        ({"edge": {"ingress": {"enabled": True, "hosts": ["a"]}}}, "TRUSTED_PROXIES"),
    ],
)
def test_values_that_cannot_work_are_refused_by_name(values, named):
    done = helm("template", "hopline", **values)
    assert (done.returncode, named in done.stderr) == (1, True)


def test_one_machine_needs_no_variable_and_keeps_to_loopback():
    [service] = services("compose.yaml").values()
    assert settings_of(service["environment"]).public_url == "http://localhost:8080"
    assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
    assert Path(service["build"]["context"], service["build"]["dockerfile"]).is_file()


def test_the_cluster_has_the_servers_that_its_roles_and_its_proxy_name():
    cluster = services("compose.cluster.yaml", **CLUSTER_VARIABLES)
    proxy = cluster["haproxy"]["networks"]["default"]["ipv4_address"]
    roles = {name: service for name, service in cluster.items() if "build" in service}
    behind = re.findall(r"server \S+ (\S+):\d+", (DEPLOY / "haproxy/haproxy.cfg").read_text())
    assert set(roles) == {*behind, "worker"}
    for service in roles.values():
        settings = settings_of(service["environment"])
        validate_topology(settings, *service["command"])
        urls = (settings.database_url, settings.redis_url, settings.clickhouse_url)
        assert [url.password for url in urls] == ["first", "second", "third"]
        assert list(map(str, settings.trusted_proxies)) == [f"{proxy}/32"]
        assert (service["stop_grace_period"], kill_deadline(settings) < 120) == ("2m0s", True)
    assert [name for name, service in cluster.items() if "ports" in service] == ["haproxy"]
    assert len({roles[edge]["volumes"][0]["source"] for edge in ("edge-1", "edge-2")}) == 2


def test_the_clusters_worker_outlasts_the_edges_that_wait_for_it():
    cluster = services("compose.cluster.yaml", **CLUSTER_VARIABLES)
    assert all("worker" in cluster[edge]["depends_on"] for edge in ("edge-1", "edge-2"))


@pytest.mark.parametrize("missing", CLUSTER_VARIABLES)
def test_the_cluster_has_no_default_password(missing):
    done = compose("compose.cluster.yaml", **CLUSTER_VARIABLES | {missing: ""})
    assert (done.returncode != 0, missing in done.stderr) == (True, True)


def test_the_public_server_needs_a_domain_and_publishes_only_caddy():
    assert "DOMAIN" in compose("compose.https.yaml").stderr
    [service] = services("compose.https.yaml", DOMAIN="go.example.com").values()
    assert {port["target"] for port in service["ports"]} == {80, 443}
    [script] = service["entrypoint"]
    for file in (DEPLOY / "docker/Dockerfile", DEPLOY.parent / ".dockerignore"):
        assert f"deploy/docker/{script}" in file.read_text()
