"""Run the three services as Ray actors, which last as long as the command that made them."""

import logging
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from shardfit.errors import ConflictError, InvalidInputError, NotFoundError, ShardfitError, UnavailableError, quoted
from shardfit.formats.io.locations import is_uri
from shardfit.transport.address import is_loopback
from shardfit_cli.launchers.local import LOOPBACK, choose_ports
from shardfit_cli.service_flags import read_settings
from shardfit_service.addresses import http_url
from shardfit_service.settings import WorkerSettings

_NAMESPACE = "shardfit"
_STOP_SECONDS = 8
_ANY_ADDRESS = ("0.0.0.0", "::")


def connect(address: str) -> Any:
    """Join a Ray cluster, and return the `ray` module."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise InvalidInputError("--ray needs pip install 'shardfit[ray]'") from None
    if "://" in address or address == "local":
        raise InvalidInputError("--ray takes HOST:PORT of a Ray cluster's head, or auto, on one of its nodes")
    try:
        ray.init(address, namespace=_NAMESPACE, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise UnavailableError(f"cannot join Ray at {quoted(address)}: {' '.join(str(error).split())}") from None
    return ray


def resize(address: str, port: int, workers: int) -> None:
    """Tell the `shardfit up --ray` that has this port how many workers to run."""
    ray = connect(address)
    try:
        ray.get(ray.get_actor(_count_actor_name(port)).put.remote(workers))
    except ValueError:
        raise NotFoundError(f"no `shardfit up --ray` runs there with port {port}") from None


class RayCluster:
    """A cluster on Ray. The aggregator and datasplit stay on this node, with their state. Ray spreads the workers."""

    def __init__(self, address: str) -> None:
        self.url = ""
        self._ray = connect(address)
        self._servers: list[Any] = []
        self._workers: list[Any] = []
        self._environment = (
            {"SHARDFIT_LOG_LEVEL": "warning"} | _variables("SHARDFIT_") | {"SHARDFIT_EXIT_WITH_STDIN": "0"}
        )

    def start(
        self, workers: int | None, state: Path, allow: Sequence[str], host: str, port: int, allow_write: Sequence[str]
    ) -> int:
        """Start the aggregator and datasplit, wait until they listen, ask Ray for the workers, and return their number.

        By default each node gets one worker, with all its CPUs. A given number of workers have one CPU each. In either
        case SHARDFIT_THREADS sets their CPUs instead.
        """
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        from shardfit_cli.launchers.ray_actors import ServiceActor, WorkerCountActor  # loads FastAPI

        ray = self._ray
        given = read_settings(WorkerSettings)
        if is_loopback(host) and len({node["NodeManagerHostname"] for node in ray.nodes() if node["Alive"]}) > 1:
            raise InvalidInputError("workers on Ray's other machines need --host 0.0.0.0, and SHARDFIT_TOKEN set")
        port, datasplit_port = choose_ports(host, port)
        own_address = ray.util.get_node_ip_address() if host in _ANY_ADDRESS else host
        self.url = http_url(own_address, port)
        self._worker_settings = {
            "host": _worker_host(own_address),
            "port": 0,
            "aggregator": self.url,
            "advertise": None,
        }
        on_this_node: dict[str, Any] = {"num_cpus": 0, "max_restarts": -1}
        on_this_node["scheduling_strategy"] = NodeAffinitySchedulingStrategy(
            ray.get_runtime_context().get_node_id(), soft=False
        )
        try:
            self._worker_count = (
                ray.remote(WorkerCountActor)
                .options(name=_count_actor_name(port), max_task_retries=-1, **on_this_node)
                .remote()
            )
        except ValueError:
            raise ConflictError(f"another `shardfit up` has port {port} on this Ray cluster") from None
        places = {"allow": [*map(_absolute, allow)], "allow_write": [*map(_absolute, allow_write)]}
        servers: dict[str, dict[str, Any]] = {
            "datasplit": {"port": datasplit_port} | {key: roots for key, roots in places.items() if roots},
            "aggregator": {"port": port, "datasplit": http_url(own_address, datasplit_port)},
        }
        for name, fields in servers.items():
            fields |= {"host": host, "state": state.resolve() / name}
            environment = self._environment | (_variables("AWS_") if name == "datasplit" else {})
            self._servers.append(ray.remote(ServiceActor).options(**on_this_node).remote(name, fields, environment))
        try:
            ray.get([server.check.remote() for server in self._servers])
        except ray.exceptions.RayError as error:
            raise ShardfitError(f"a service did not start: {str(error).strip().splitlines()[-1]}") from None
        self._worker_class = ray.remote(ServiceActor)
        node_cpus = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
        node_cpus = sorted(filter(None, node_cpus), reverse=True) or [1]
        if "threads" in given.model_fields_set:
            self._worker_cpus = [given.threads]
        else:
            self._worker_cpus = node_cpus if workers is None else [1]
        self._resize(len(node_cpus) if workers is None else workers)
        return len(self._workers)

    def revive(self) -> None:
        """Apply the latest `shardfit scale`. Ray itself restarts what dies."""
        wanted = self._ray.get(self._worker_count.get.remote())
        if wanted not in (None, len(self._workers)):
            self._resize(wanted)
            print(f"There are now {wanted} worker(s), as far as Ray has room.", file=sys.stderr)

    def stop(self) -> None:
        with suppress(self._ray.exceptions.RayError):
            self._stop_actors(self._workers)
            self._stop_actors(self._servers)
        self._ray.shutdown()

    def _resize(self, count: int) -> None:
        self._stop_actors(self._workers[count:])
        del self._workers[count:]
        for number in range(len(self._workers), count):
            cpus = self._worker_cpus[number % len(self._worker_cpus)]
            actor = self._worker_class.options(num_cpus=cpus, max_restarts=-1, scheduling_strategy="SPREAD")
            self._workers.append(actor.remote("worker", self._worker_settings | {"threads": cpus}, self._environment))

    def _stop_actors(self, actors: list[Any]) -> None:
        if actors:
            self._ray.wait([actor.stop.remote() for actor in actors], num_returns=len(actors), timeout=_STOP_SECONDS)
        for actor in actors:
            self._ray.kill(actor)


def _worker_host(aggregator_address: str) -> str:
    """Return where workers listen: on loopback if the aggregator does, or else on every address of its family."""
    if is_loopback(aggregator_address):
        return LOOPBACK
    return "::" if ":" in aggregator_address else "0.0.0.0"


def _count_actor_name(port: int) -> str:
    return f"workers-{port}"


def _variables(prefix: str) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.startswith(prefix)}


def _absolute(place: str) -> str:
    """Make a path absolute, since an actor has another working folder."""
    return place if is_uri(place) else str(Path(place).resolve())
