"""No live cluster runs these manifests. They are built by kustomize, and checked against Kubernetes' schemas."""

import shutil
import subprocess

import kubernetes_validate
import pytest
import typer
import yaml

from shardfit_cli.app import app
from shardfit_service.settings import WorkerSettings
from tests.support.commands import ROOT

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def resources(tmp_path_factory):
    folder = shutil.copytree(ROOT / "deploy/kubernetes", tmp_path_factory.mktemp("kubernetes") / "base")
    (folder / "token.env").write_text("SHARDFIT_TOKEN=sesame\n")
    return list(yaml.safe_load_all(subprocess.check_output(["kubectl", "kustomize", folder])))


def test_every_resource_fits_its_schema(resources):
    assert sorted(one["kind"] for one in resources) == ["Deployment", "Secret", *["Service"] * 3, *["StatefulSet"] * 2]
    for resource in resources:
        kubernetes_validate.validate(resource, kubernetes_validate.latest_version(), strict=True)


def test_every_pod_has_the_token_probes_and_limits_and_runs_a_real_command(resources):
    (secret,) = (one["metadata"]["name"] for one in resources if one["kind"] == "Secret")
    services = {one["metadata"]["name"]: one["spec"] for one in resources if one["kind"] == "Service"}
    pods = {one["metadata"]["name"]: one["spec"]["template"] for one in resources if "template" in one.get("spec", {})}
    for name, pod in pods.items():
        (container,) = pod["spec"]["containers"]
        assert container["envFrom"] == [{"secretRef": {"name": secret}}]
        assert {container[f"{probe}Probe"]["httpGet"]["path"] for probe in ("startup", "readiness", "liveness")} == {
            "/healthz"
        }
        assert "memory" in container["resources"]["limits"]
        assert (container["image"], pod["spec"]["enableServiceLinks"]) == ("shardfit:local", False)
        command, *flags = container["args"]
        given = typer.main.get_command(app).commands[command].make_context(command, flags).params
        assert given["port"] == container["ports"][0]["containerPort"]
        assert str(given.get("state") or given["scratch"]) == container["volumeMounts"][0]["mountPath"]
        assert {one["name"].removeprefix("SHARDFIT_").lower() for one in container.get("env", [])} <= set(
            WorkerSettings.model_fields
        )
        if command == "worker":
            port = services["shardfit-aggregator"]["ports"][0]["port"]
            assert given["aggregator"] == f"http://shardfit-aggregator:{port}"
        if command == "aggregator":  # a headless service's name leads straight to the pods' own port
            headless = services["shardfit-datasplits"]
            assert (headless["clusterIP"], headless["selector"]) == ("None", services["shardfit-datasplit"]["selector"])
            port = pods["shardfit-datasplit"]["spec"]["containers"][0]["ports"][0]["containerPort"]
            assert list(given["datasplit"]) == [f"dns+http://shardfit-datasplits:{port}"]
        if name in services:
            assert [
                one for one in pods if services[name]["selector"].items() <= pods[one]["metadata"]["labels"].items()
            ] == [name]
