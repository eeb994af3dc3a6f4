import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.processes import Processes

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith("SHARDFIT_")]:
    del os.environ[name]


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    """Real processes, with two workers. Tests that use it leave them running."""
    with Processes(tmp_path_factory.mktemp("cluster")) as processes:
        processes.start(workers=2)
        yield processes


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path / "cluster") as processes:
        yield processes
