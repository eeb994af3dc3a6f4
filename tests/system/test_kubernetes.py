"""No live cluster runs these manifests. They are built by kustomize, and checked against Kubernetes' schemas."""

import shutil
import subprocess

import kubernetes_validate
import pytest
import typer
import yaml

from shardfit_cli.app import app
from shardfit_service.settings import DatasplitSettings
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
        probes = [container[f"{probe}Probe"]["httpGet"]["path"] for probe in ("startup", "readiness", "liveness")]
        assert probes == ["/healthz", "/readyz", "/healthz"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert "memory" in container["resources"]["limits"]
        assert (container["image"], pod["spec"]["enableServiceLinks"]) == ("shardfit:local", False)
        command, *flags = container["args"]
        given = typer.main.get_command(app).commands[command].make_context(command, flags).params
        assert given["port"] == container["ports"][0]["containerPort"]
        mounts = {one["mountPath"] for one in container["volumeMounts"]}
        assert mounts == {str(given.get("state") or given["scratch"]), "/tmp"}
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


def test_calls_reach_a_service_that_is_not_ready_for_new_work(resources):
    assert all(one["spec"]["publishNotReadyAddresses"] for one in resources if one["kind"] == "Service")


def test_the_volume_holds_a_full_cache_and_two_of_the_largest_uploads(resources):
    (spec,) = (one["spec"] for one in resources if one["kind"] == "StatefulSet" and "split" in one["metadata"]["name"])
    env = {one["name"]: one["value"] for one in spec["template"]["spec"]["containers"][0]["env"]}
    limits = {name.removeprefix("SHARDFIT_").lower(): value for name, value in env.items() if "SHARDFIT_" in name}
    settings = DatasplitSettings(**limits)
    gibibytes = int(spec["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"].removesuffix("Gi"))
    assert settings.max_cache_bytes + 2 * settings.max_upload_bytes < gibibytes << 30
