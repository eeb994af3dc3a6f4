"""Run the three services as child processes on this machine."""

import os
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from secrets import token_urlsafe
from tempfile import TemporaryDirectory

from shardfit.client.rest import ClusterClient
from shardfit.errors import ShardfitError, UnavailableError
from shardfit.transport.connection import Connection
from shardfit_service.addresses import http_url, listen

LOOPBACK = "127.0.0.1"
_START_SECONDS = 120
_STOP_SECONDS = 5
_POLL_SECONDS = 0.05  # with no backoff, since a command waits for the start
_MAX_CRASHES = 10  # of one service, within _CRASH_WINDOW_SECONDS
_CRASH_WINDOW_SECONDS = 60


class ServiceProcess:
    """One service's process. It watches its standard input, so it ends when this process does, however that happens."""

    def __init__(self, arguments: Sequence[str], environment: Mapping[str, str]) -> None:
        self.name = arguments[0]
        self._arguments = arguments
        self._environment = environment
        self._crashes: deque[float] = deque(maxlen=_MAX_CRASHES)
        self._start()

    def revive(self) -> None:
        """Start the process again if it has stopped, unless it keeps stopping."""
        status = self.process.poll()
        if status is None:
            return
        self.finish(0)
        self._crashes.append(time.monotonic())
        if len(self._crashes) == _MAX_CRASHES and self._crashes[-1] - self._crashes[0] < _CRASH_WINDOW_SECONDS:
            raise ShardfitError(f"the {self.name} keeps stopping, now with status {status}")
        print(f"The {self.name} stopped with status {status}, and is starting again.", file=sys.stderr)
        self._start()

    def _start(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "shardfit_cli", *self._arguments],
            env={**self._environment, "SHARDFIT_EXIT_WITH_STDIN": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            # Ctrl-C reaches the launcher alone, which stops its children in order.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )

    def ask_to_stop(self) -> None:
        if self.process.stdin:
            self.process.stdin.close()

    def finish(self, seconds: float) -> None:
        """Ask the process to stop, and kill it after this many seconds."""
        self.ask_to_stop()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        self.process.kill()
        self.process.wait()


def choose_ports(host: str, port: int) -> tuple[int, int]:
    """Return the aggregator's port, after checking that it is free, and a free one for datasplit. 0 means any."""
    with listen(host, port) as outer, listen(LOOPBACK, 0) as inner:
        return outer.getsockname()[1], inner.getsockname()[1]


class LocalCluster:
    """An aggregator, a datasplit and some workers, each in a process of its own."""

    def __init__(self, token: str | None, environment: Mapping[str, str]) -> None:
        self.token = token
        self.url = ""
        self.datasplit_url = ""
        self._environment = {**environment, "SHARDFIT_TOKEN": token or ""}
        self._servers: list[ServiceProcess] = []
        self._workers: list[ServiceProcess] = []

    def start(
        self,
        workers: int | None,
        state: Path,
        allow: Sequence[str],
        host: str = LOOPBACK,
        port: int = 0,
        allow_write: Sequence[str] = (),
    ) -> int:
        """Start the services, wait until all answer, and return the number of workers, which is 1 by default.

        Only the aggregator listens on `host`.
        """
        port, datasplit_port = choose_ports(host, port)
        self.url = http_url({"0.0.0.0": LOOPBACK, "::": "::1"}.get(host, host), port)
        self.datasplit_url = http_url(LOOPBACK, datasplit_port)
        allowed = [f"--allow={root}" for root in allow] + [f"--allow-write={root}" for root in allow_write]
        for arguments in (
            ["aggregator", f"--host={host}", f"--port={port}", f"--datasplit={self.datasplit_url}"],
            ["datasplit", f"--host={LOOPBACK}", f"--port={datasplit_port}", *allowed],
        ):
            self._servers.append(ServiceProcess([*arguments, f"--state={state / arguments[0]}"], self._environment))
        for _ in range(1 if workers is None else workers):
            arguments = ["worker", f"--host={LOOPBACK}", "--port=0", f"--aggregator={self.url}"]
            self._workers.append(ServiceProcess(arguments, self._environment | {"SHARDFIT_ADVERTISE": ""}))
        self._await_ready()
        return len(self._workers)

    def revive(self) -> None:
        """Restart any service that has stopped."""
        for child in (*self._servers, *self._workers):
            child.revive()

    def _check_start(self) -> None:
        """Raise an error if the aggregator, datasplit or every worker has stopped. Fewer workers will do."""
        ended = [child for child in self._servers if child.process.poll() is not None]
        if not ended and self._workers and all(child.process.poll() is not None for child in self._workers):
            ended = self._workers
        if ended:
            raise ShardfitError(f"the {ended[0].name} stopped with status {ended[0].process.returncode}")

    def stop(self, seconds: float = _STOP_SECONDS) -> None:
        """Stop the workers, and then the services that they call."""
        for children in (self._workers, self._servers):
            for child in children:
                child.ask_to_stop()
            for child in children:
                child.finish(seconds)

    def _await_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        with (
            closing(ClusterClient(self.url, self.token)) as client,
            closing(Connection(self.datasplit_url, None)) as datasplit,
        ):
            while time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
                self._check_start()
                alive = sum(child.process.poll() is None for child in self._workers)
                with suppress(UnavailableError):
                    if len(client.describe().workers) >= alive and datasplit.send("GET", "/healthz"):
                        return
        raise ShardfitError(f"the services did not start within {_START_SECONDS} seconds")


@contextmanager
def temporary_cluster(workers: int, allow: Sequence[str]) -> Iterator[LocalCluster]:
    """Run a cluster with temporary state. Its own token keeps this machine's other users from reading the data."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SHARDFIT_")}
    cluster = LocalCluster(token_urlsafe(), environment | {"SHARDFIT_LOG_LEVEL": "error"})
    with ExitStack() as stack:
        state = stack.enter_context(TemporaryDirectory(prefix="shardfit-", ignore_cleanup_errors=True))
        stack.callback(cluster.stop, seconds=0)  # nothing of theirs is kept
        cluster.start(workers, Path(state), allow)
        yield cluster
