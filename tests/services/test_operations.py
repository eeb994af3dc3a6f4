import pytest
from prometheus_client.parser import text_string_to_metric_families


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
