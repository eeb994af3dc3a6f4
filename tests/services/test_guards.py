import httpx
import pytest
from pydantic import ValidationError

import shardfit_aggregator.app
import shardfit_datasplit.app
import shardfit_worker.app
from shardfit._version import __version__
from shardfit.errors import ConflictError
from shardfit.messages.cluster import WorkerInfo
from shardfit_aggregator.cluster.workers import Workers
from shardfit_service.settings import AggregatorSettings, DatasplitSettings, WorkerSettings
from shardfit_service.storage.documents import Records

SERVICES = {
    "aggregator": lambda state, **more: shardfit_aggregator.app.create_app(AggregatorSettings(state=state, **more)),
    "datasplit": lambda state, **more: shardfit_datasplit.app.create_app(DatasplitSettings(state=state, **more)),
    "worker": lambda state, **more: shardfit_worker.app.create_app(WorkerSettings(**more)),
}
OPEN_PATHS = ("/healthz", "/readyz")
each_service = pytest.mark.parametrize("service", SERVICES)


def client_of(app):
    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1:8700")


@each_service
async def test_with_a_token_every_route_but_health_needs_it(service, tmp_path):
    app = SERVICES[service](tmp_path, token="sesame")
    async with client_of(app) as client:
        for path, operations in app.openapi()["paths"].items():
            for method in operations:
                for headers in ({}, {"Authorization": "Bearer sesam"}, {"Authorization": "Basic sesame"}):
                    response = await client.request(method, path, headers=headers)
                    assert response.status_code == (200 if path in OPEN_PATHS else 401), path
        assert (await client.get("/openapi.json", headers={"Authorization": "Bearer sesame"})).is_success


@each_service
async def test_without_a_token_web_pages_of_other_sites_are_refused(service, tmp_path):
    async with client_of(SERVICES[service](tmp_path)) as client:
        for headers, status in (
            ({"Origin": "http://127.0.0.1:8700"}, 200),
            ({"Origin": "http://other.test"}, 403),
            ({"Origin": "null"}, 403),
            ({"Host": "rebound.test:8700"}, 403),
        ):
            assert (await client.get("/openapi.json", headers=headers)).status_code == status


@pytest.mark.parametrize("kind", [AggregatorSettings, DatasplitSettings, WorkerSettings])
def test_only_loopback_is_served_without_a_token(kind):
    assert kind().host == "127.0.0.1"
    assert "sesame" not in repr(kind(host="0.0.0.0", token="sesame"))
    for token in (None, ""):
        with pytest.raises(ValidationError, match="set SHARDFIT_TOKEN"):
            kind(host="0.0.0.0", token=token)


async def test_an_upload_past_the_limit_is_refused(tmp_path):
    async def unannounced():
        for _ in range(100):
            yield b"a,b\n"

    app = SERVICES["datasplit"](tmp_path, max_upload_bytes=100)
    async with app.router.lifespan_context(app), client_of(app) as client:
        for content in (b"a,b\n" * 100, unannounced()):
            assert (await client.post("/v1/datasets", content=content)).status_code == 413
    assert not list((tmp_path / "uploads").iterdir())


def test_a_state_folder_serves_one_process(tmp_path):
    first = Records(tmp_path, "aggregator")
    with pytest.raises(ConflictError, match="another aggregator is using"):
        Records(tmp_path, "aggregator")
    first.close()


def test_a_silent_worker_expires_and_one_of_another_release_is_refused():
    now = 0.0
    workers = Workers(lease_seconds=5, clock=lambda: now)
    worker = WorkerInfo(id="a", url="http://127.0.0.1:1", release=__version__, cpu="")
    workers.on_heartbeat(worker)
    now = 600  # a stall of the aggregator, which counts for one second
    for expected in [[worker]] * 5 + [[]]:
        assert workers.live() == expected
        now += 1
    with pytest.raises(ConflictError, match=r"the worker 0\.0\.1"):
        workers.on_heartbeat(worker.model_copy(update={"release": "0.0.1"}))


@each_service
async def test_the_predict_token_may_do_nothing_else(service, tmp_path):
    app = SERVICES[service](tmp_path, token="sesame", predict_token="score")
    async with client_of(app) as client:
        for path, operations in app.openapi()["paths"].items():
            for method in operations if path not in (*OPEN_PATHS, "/v1/models/{model}/predict") else ():
                response = await client.request(method, path, headers={"Authorization": "Bearer score"})
                assert response.status_code == 403, path


@pytest.mark.parametrize("token", [None, "score"])
def test_a_predict_token_needs_another_beside_it(token):
    with pytest.raises(ValidationError, match="SHARDFIT_TOKEN is set to another secret"):
        AggregatorSettings(token=token, predict_token="score")


def test_spaces_around_the_allowed_places_are_no_part_of_them(monkeypatch):
    monkeypatch.setenv("SHARDFIT_ALLOW", "/data/in, s3://sales/2026 ,")
    assert DatasplitSettings().allow == ["/data/in", "s3://sales/2026"]
