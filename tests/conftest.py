import gc
import os

# Idle BLAS and OpenMP threads spin, on cores that other tests need. Libraries read these as they load.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
from hypothesis import HealthCheck, settings

from tests.support.cluster import Cluster
from tests.support.processes import Processes

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith("SHARDFIT_")]:
    del os.environ[name]


def pytest_sessionstart():
    gc.set_threshold(50_000)  # by default, Python would search all of pandas, numba and FastAPI for cycles many times


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    """Services in the test process, with two workers. Tests that use it leave them running."""
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.start(workers=2)
        yield cluster


@pytest.fixture
def own_cluster(tmp_path):
    """Services in the test process, which the test starts with settings of its own."""
    with Cluster(tmp_path / "cluster") as cluster:
        yield cluster


@pytest.fixture
def processes(tmp_path):
    """Services as real processes, which the test starts, and may kill."""
    with Processes(tmp_path / "cluster") as processes:
        yield processes
