"""The three services on loopback ports, and short ways to call them."""

import os
import re
import socket
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from unittest import mock

import httpx

import shardfit_aggregator.app
import shardfit_datasplit.app
import shardfit_worker.app
from shardfit_service.server import Server
from shardfit_service.settings import AggregatorSettings, DatasplitSettings, WorkerSettings

_SERVICES = {
    "aggregator": (shardfit_aggregator.app.create_app, AggregatorSettings),
    "datasplit": (shardfit_datasplit.app.create_app, DatasplitSettings),
    "worker": (shardfit_worker.app.create_app, WorkerSettings),
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, what, seconds=120):
    """The limit only keeps a broken run from hanging."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if result := condition():
                return result
        time.sleep(0.02)
    raise AssertionError(f"gave up waiting for {what}")


class ServiceThread:
    """A service under uvicorn, in a thread of the test process."""

    def __init__(self, create_app, settings):
        self._server = Future()
        self._thread = threading.Thread(target=self._serve, args=[create_app, settings], daemon=True)
        self._thread.start()
        self._server.result()

    def _serve(self, create_app, settings):
        try:
            self._server.set_result(Server(create_app, settings))
        except Exception as error:
            self._server.set_exception(error)
        else:
            self._server.result().run()

    def poll(self):
        """Return None while it runs, as `Popen.poll` does."""
        return None if self._thread.is_alive() else 0

    def terminate(self):
        self._server.result().stop()

    def wait(self):
        self._thread.join()


class Cluster:
    """Services in threads of the test process, which share its imports and its compiled kernels.

    A thread cannot be killed or frozen. Tests of such faults use `tests.support.processes.Processes`.
    """

    def __init__(self, folder):
        self.folder = folder
        self.data = folder / "data"  # which datasplit may read
        self.data.mkdir(parents=True)
        self.allowed = [self.data]
        self.results = folder / "results"  # and write
        self.writable = [self.results]
        self.url, *self.datasplit_urls = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        self.datasplits = {}  # by position in that list
        self.workers = []
        self._running = []

    @property
    def datasplit_url(self):
        return self.datasplit_urls[0]

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.http.close()
        for service in self._running:
            service.terminate()
        for service in self._running:
            service.wait()

    def _launch(self, name, env, **flags):
        """Start a service with these settings and environment variables, and return it."""
        create_app, settings_class = _SERVICES[name]
        with mock.patch.dict(os.environ, env or {}):
            settings = settings_class(**{"port": free_port()} | flags)
        self._running.append(ServiceThread(create_app, settings))
        # FastAPI builds routes as calls first reach them, and meanwhile changes the whole process's warning filters.
        # A call that passes every route gets that over with before any other thread could be disturbed.
        self.http.get(f"http://{settings.host}:{settings.port}/no-such-route")
        return self._running[-1]

    def start(self, workers, env=None, datasplits=1):
        self.datasplit_urls += [f"http://127.0.0.1:{free_port()}" for _ in range(datasplits - len(self.datasplit_urls))]
        for number in range(datasplits):
            self.start_datasplit(env, number)
        self.start_aggregator(env)
        self.add_workers(workers, env)
        wait_for(lambda: self.http.get("/v1/datasets").is_success, "datasplit")
        if datasplits > 1:
            self.await_datasplits()

    def start_datasplit(self, env=None, number=0):
        port = httpx.URL(self.datasplit_urls[number]).port
        places = {"allow": list(map(str, self.allowed)), "allow_write": list(map(str, self.writable))}
        state = self.folder / (f"datasplit-{number}" if number else "datasplit")
        self.datasplits[number] = self._launch("datasplit", env, port=port, state=state, **places)

    @property
    def datasplit(self):
        return self.datasplits[0]

    def live_datasplits(self):
        """Return the positions of the datasplits that the aggregator uses, with the lead's first."""
        described = self.http.get("/v1/cluster").json().get("datasplits", [])
        return [self.datasplit_urls.index(one["url"]) for one in described if one["is_live"]]

    def await_datasplits(self):
        running = {number for number, datasplit in self.datasplits.items() if datasplit.poll() is None}
        wait_for(lambda: set(self.live_datasplits()) == running, "the datasplits")

    def measure_datasplits(self, gauge):
        """Return a gauge of each running datasplit, by its position."""
        running = [number for number, datasplit in self.datasplits.items() if datasplit.poll() is None]
        texts = {number: self.http.get(f"{self.datasplit_urls[number]}/metrics").text for number in running}
        return {number: float(re.search(rf"^shardfit_{gauge} (.+)", text, re.M)[1]) for number, text in texts.items()}

    def start_aggregator(self, env=None):
        port = httpx.URL(self.url).port
        state = self.folder / "aggregator"
        self.aggregator = self._launch("aggregator", env, port=port, state=state, datasplit=self.datasplit_urls)

    def start_worker(self, env=None):
        self.workers.append(self._launch("worker", env, aggregator=self.url))

    def add_workers(self, count, env=None):
        """Start more workers, and wait until they have joined."""
        for _ in range(count):
            self.start_worker(env)
        self.await_workers()

    def await_workers(self):
        alive = sum(worker.poll() is None for worker in self.workers)
        wait_for(lambda: len(self.http.get("/v1/cluster").json()["workers"]) == alive, "the workers")

    def upload(self, path, **query):
        return self.http.post("/v1/datasets", params=query, content=path.read_bytes()).raise_for_status().json()["id"]

    def register(self, *sources, **request):
        """Register files, and return the data set once it is read or has failed."""
        made = self.http.post("/v1/datasets", json={"sources": list(map(str, sources)), **request}).raise_for_status()
        return self.await_dataset(made.json()["id"])

    def await_dataset(self, dataset):
        url = f"/v1/datasets/{dataset}?wait=5"
        return wait_for(lambda: (seen := self.http.get(url).json()).get("state") in ("ready", "failed") and seen, url)

    def submit(self, dataset, placement="spread", **request):
        request |= {"dataset": dataset, "placement": placement}
        return self.http.post("/v1/jobs", json=request).raise_for_status().json()["id"]

    def add_model(self, model):
        return self.http.post("/v1/models", content=model.to_bytes()).raise_for_status().json()["id"]

    def score(self, **request):
        return self.http.post("/v1/jobs/scoring", json=request).raise_for_status().json()["id"]

    def job(self, job):
        return self.http.get(f"/v1/jobs/{job}").raise_for_status().json()

    def events(self, job, kind):
        events, offset = [], 0
        while offset is not None:
            page = self.http.get(f"/v1/jobs/{job}/events", params={"limit": 1000, "offset": offset}).json()
            events, offset = events + page["items"], page["next_offset"]
        return [event for event in events if event["kind"] == kind]

    def finish(self, job):
        return wait_for(lambda: (seen := self.job(job))["state"] not in ("queued", "running") and seen, job, 300)

    def model_of(self, job):
        ended = self.finish(job)
        assert ended["state"] == "succeeded", ended["detail"]
        return self.http.get(f"/v1/models/{ended['model']}/file").raise_for_status().content
