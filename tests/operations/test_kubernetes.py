"""Both kustomize builds: their schemas, and the server started as each describes it."""

import os
import ssl
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

import fourfold
import support
from operations.rig import Authority, fetch

K8S = Path(__file__).parents[2] / "k8s"
TOKEN = "prometheus-0123456789"

pytestmark = pytest.mark.parametrize("overlay", ["sqlite", "postgres"])


@cache
def build(overlay):
    text = subprocess.check_output([support.program("kustomize"), "build", K8S / overlay])
    return list(yaml.safe_load_all(text))


def the(kind, overlay):
    (found,) = (resource for resource in build(overlay) if resource["kind"] == kind)
    return found


def test_the_build_passes_strict_validation(overlay):
    custom = {"PrometheusRule", "ServiceMonitor"}  # Kubernetes itself has no schema for these.
    for resource in build(overlay):
        if resource["kind"] not in custom:
            kubernetes_validate.validate(resource, "1.30", strict=True)
    assert not [resource for resource in build(overlay) if resource["kind"] == "Secret"]


def test_selectors_and_ports_find_the_pods(overlay):
    template, service = the("Deployment", overlay)["spec"]["template"], the("Service", overlay)
    (container,) = template["spec"]["containers"]
    assert container["image"] == f"fourfold:{fourfold.__version__}"
    assert service["spec"]["selector"] == template["metadata"]["labels"]
    for spec in (resource.get("spec", {}) for resource in build(overlay)):
        if labels := (spec.get("podSelector") or spec.get("selector", {})).get("matchLabels"):
            assert labels == template["metadata"]["labels"] == service["metadata"]["labels"]
    targets = [port["targetPort"] for port in service["spec"]["ports"]]
    assert targets == [port["name"] for port in container["ports"]]


def test_a_default_kube_prometheus_stack_selects_the_scrape_and_the_rules(overlay):
    for kind in ("ServiceMonitor", "PrometheusRule"):
        assert the(kind, overlay)["metadata"]["labels"]["release"] == "kube-prometheus-stack"
    # The operator names the job after the Service.
    job = the("Service", overlay)["metadata"]["name"]
    assert f'up{{job="{job}"}}' in str(the("PrometheusRule", overlay)["spec"])


def mount(pod, overlay, root, secrets):
    """Lay out the pod's volumes under `root`, as the kubelet would."""
    maps = {r["metadata"]["name"]: r["data"] for r in build(overlay) if r["kind"] == "ConfigMap"}
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    for each in pod["containers"][0]["volumeMounts"]:
        volume, folder = volumes[each["name"]], Path(f"{root}{each['mountPath']}")
        folder.mkdir(parents=True)
        files = {}
        if "secret" in volume:
            files = secrets[volume["secret"]["secretName"]]
        elif "configMap" in volume:
            files = maps[volume["configMap"]["name"]]
        for name, text in files.items():
            (folder / name).write_text(text)


def test_the_server_runs_with_the_pods_arguments_and_passes_its_probes(overlay, tmp_path, postgres):
    pod = the("Deployment", overlay)["spec"]["template"]["spec"]
    (container,), (scraped,) = (
        pod["containers"],
        the("ServiceMonitor", overlay)["spec"]["endpoints"],
    )
    service, authority = the("Service", overlay)["metadata"], Authority(tmp_path / "ca")
    assert scraped["tlsConfig"]["serverName"] == f"{service['name']}.{service['namespace']}.svc"
    files = (*authority.issue("tls", "127.0.0.1"), authority.path)
    secrets = {
        "fourfold-tls": {file.name: file.read_text() for file in files},
        "fourfold-tokens": {"tokens": f"{TOKEN} read", "prometheus": TOKEN},
        "fourfold-postgres": {"url": postgres.new_database()},
    }
    mount(pod, overlay, tmp_path, secrets)
    ports = {port["name"]: support.free_port() for port in container["ports"]}

    def secret(reference):
        return secrets[reference["name"]][reference["key"]]

    def here(text):
        """Only the root of paths and the numbers of ports differ from the pod's."""
        for port in container["ports"]:
            text = text.replace(f":{port['containerPort']}", f":{ports[port['name']]}")
        return f"{tmp_path}{text}" if text.startswith("/") else text.replace("=/", f"={tmp_path}/")

    environment = {
        e["name"]: here(e["value"]) if "value" in e else secret(e["valueFrom"]["secretKeyRef"])
        for e in container["env"]
    }
    context = ssl.create_default_context(cadata=secret(scraped["tlsConfig"]["ca"]["secret"]))

    def get(place, headers=None):
        assert server.poll() is None
        with suppress(ConnectionRefusedError):
            url = f"{place['scheme'].lower()}://127.0.0.1:{ports[place['port']]}{place['path']}"
            return fetch(url, headers=headers, context=context)

    command = [support.FOURFOLD, *map(here, container["args"])]
    with subprocess.Popen(command, env=os.environ | environment, cwd=tmp_path) as server:
        try:
            for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
                place = container[probe]["httpGet"]
                assert support.wait_until(lambda place=place: get(place)).status == 200
            assert get(scraped).status == 401
            token = secret(scraped["authorization"]["credentials"])
            answer = get(scraped, {"Authorization": f"Bearer {token}"})
            assert 'fourfold_monitor_up{monitor="fraud"} 1' in answer.text
        finally:
            server.terminate()
    assert server.returncode == 0
    stores = [path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.db")]
    assert stores == (["data/fourfold.db"] if overlay == "sqlite" else [])
