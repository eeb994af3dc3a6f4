"""Services that their commands start: over TLS, and from a model's file with no cluster."""

import ssl

import httpx
import pytest

from tests.support.cluster import free_port, wait_for
from tests.support.commands import SHARDFIT, code_under, run
from tests.support.data import customers, customers_for, fit, write_csv
from tests.support.tls import write_certificates

ROW = {"age": 30, "income": None, "city": "Atlantis", "noise": 0}


@pytest.mark.system
def test_a_cluster_over_tls_with_a_token(processes, tmp_path):
    write_certificates(tmp_path)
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
        assert "CERTIFICATE_VERIFY_FAILED" in run(*train, env={"SHARDFIT_TOKEN": "sesame"}, own_process=True).stderr
        assert run(*train, env=env).returncode == 0
        model = http.get("/v1/models").json()["items"][0]["id"]
        assert http.post(f"/v1/models/{model}/predict", json={"rows": [], "explain": True}).is_success
    assert "need a PEM certificate" in run("worker", "--tls-cert", source).stderr


def test_serve_answers_as_a_cluster_does(shared_cluster, processes, tmp_path):
    trained, _ = fit(customers_for("churn", 500), n_estimators=3, threshold=0.3)
    (tmp_path / "churn.json").write_bytes(trained.to_bytes())
    env, url = {"SHARDFIT_PREDICT_TOKEN": "score"}, f"http://127.0.0.1:{(port := free_port())}/v1/models/any"
    _, *words = code_under("docs/scoring.md", "Without a cluster").split()
    ours = {"model.json": tmp_path / "churn.json", "8700": port}
    processes.start_command(*(ours.get(word, word) for word in words), env=env)
    call, headers = {"json": {"rows": [ROW], "explain": True}}, {"Authorization": "Bearer score"}
    served = wait_for(lambda: processes.http.post(f"{url}/predict", headers=headers, **call).json(), "serve")
    model = shared_cluster.add_model(trained)
    assert served == shared_cluster.http.post(f"/v1/models/{model}/predict", **call).json() | {"model": "churn"}
    assert (served["unseen"], served["missing"]) == ({"city": 1}, {"income": 1})
    schema = processes.http.get(f"{url}/schema", headers=headers).json()
    assert schema == shared_cluster.http.get(f"/v1/models/{model}/schema").json() | {"model": "churn"}
    assert ([one["name"] for one in schema["inputs"]], schema["positive"], schema["threshold"]) == (
        list(ROW),
        "yes",
        0.3,
    )
    assert processes.http.post(f"{url}/predict", **call).status_code == 401
