import ssl

import httpx
import pytest
import trustme
from prometheus_client.parser import text_string_to_metric_families

from tests.support.data import customers, write_csv
from tests.support.processes import SHARDFIT, run, wait_for


@pytest.mark.system
def test_a_cluster_over_tls_with_a_token(processes, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "service.pem")
    env = {"SSL_CERT_FILE": str(tmp_path / "authority.pem"), "SHARDFIT_TOKEN": "sesame"}
    url, datasplit = (httpx.URL(one).copy_with(scheme="https") for one in (processes.url, processes.datasplit_url))
    for command in (
        ["datasplit", "--port", datasplit.port, "--state", tmp_path / "d"],
        ["aggregator", "--port", url.port, "--state", tmp_path / "a", "--datasplit", datasplit],
        ["worker", "--aggregator", url],
    ):
        processes.spawn([*SHARDFIT, *command, "--tls-cert", tmp_path / "service.pem"], env)
    trusted = ssl.create_default_context(cafile=env["SSL_CERT_FILE"])
    with httpx.Client(base_url=url, verify=trusted, headers={"Authorization": "Bearer sesame"}, timeout=120) as http:
        wait_for(lambda: http.get("/v1/datasets").is_success, "the services")
        source = write_csv(tmp_path / "rows.csv", customers(200))
        train = ["train", source, "--label=churn", "--param=n_estimators=2", "--out", tmp_path / "m", "--url", url]
        assert "CERTIFICATE_VERIFY_FAILED" in run(*train, env={"SHARDFIT_TOKEN": "sesame"}).stderr
        assert run(*train, env=env).returncode == 0
        model = http.get("/v1/models").json()["items"][0]["id"]
        assert http.post(f"/v1/models/{model}/predict", json={"rows": [], "explain": True}).is_success
    assert "need a PEM certificate" in run("worker", "--tls-cert", source).stderr


def test_each_service_has_metrics_without_users_text(shared_cluster):
    http = shared_cluster.http
    http.get("/v1/jobs/secret")
    worker = http.get("/v1/cluster").json()["workers"][0]["url"]
    texts = [http.get(f"{url}/metrics").text for url in (shared_cluster.url, shared_cluster.datasplit_url, worker)]
    samples = [one for family in text_string_to_metric_families("".join(texts)) for one in family.samples]
    values = {(one.name, *one.labels.values()): one.value for one in samples}
    assert values["shardfit_workers",] == 2
    assert values["shardfit_request_seconds_count", "get_job", "404"] >= 1
    assert {("shardfit_cache_bytes",), ("shardfit_worker_jobs",)} <= values.keys()
    assert "secret" not in texts[0]


@pytest.mark.parametrize("depth", [100, 1000, 1_000_000])
def test_deep_json_is_refused(shared_cluster, depth):
    nested = "[" * depth + "]" * depth
    shared_cluster.http.put("/v1/stores/deep", json={"type": "dist_async"})
    for path, body in (
        ("/v1/jobs", f'{{"dataset": "d", "params": {{"max_depth": {nested}}}}}'),
        ("/v1/stores/deep/init", f'{{"values": {{"w": {nested}}}}}'),
        ("/v1/models", nested),
    ):
        assert shared_cluster.http.post(path, content=body).status_code == 422
