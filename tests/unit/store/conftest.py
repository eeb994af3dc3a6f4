import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

import shardfit
from tests.support.relay import Relay


@pytest.fixture
def store_name():
    return secrets.token_hex(6)


@pytest.fixture
def join(shared_cluster, store_name):
    """Opens this test's store on a real aggregator."""
    opened = []

    def join(type="dist_sync", **settings):
        opened.append(shardfit.Store(type, **{"name": store_name, "url": shared_cluster.url} | settings))
        return opened[-1]

    yield join
    for store in opened:
        store.close()


@pytest.fixture
def call(shared_cluster, store_name):
    """Sends JSON to a route of this test's store."""

    def call(route, body, method="POST"):
        return shared_cluster.http.request(method, f"/v1/stores/{store_name}{route}", json=body)

    return call


@pytest.fixture
def relay(shared_cluster):
    with Relay(shared_cluster.http) as relay:
        yield relay


@pytest.fixture(params=["local", "dist_sync", "dist_async"])
def store(request):
    if request.param == "local":
        return shardfit.Store("local")
    return request.getfixturevalue("join")(request.param)


@pytest.fixture
def on_ranks(join):
    """Runs a function on every rank of a synchronous store at once, and returns its results."""

    def on_ranks(parts, work, **settings):
        with ThreadPoolExecutor(parts) as pool:
            return list(pool.map(work, [join(rank=rank, parts=parts, **settings) for rank in range(parts)]))

    return on_ranks
