"""Call the aggregator's public routes for one stream, and add up the losses in its answers."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from urllib.parse import urlencode

from shardfit.client.streams.window import IN_FLIGHT, OutgoingBatch, Window
from shardfit.errors import ConflictError, InvalidInputError, NotFoundError, RoundTimeoutError, quoted
from shardfit.messages.codec import ARROW, JSON
from shardfit.messages.models import ModelInfo
from shardfit.messages.stores import NAME_PATTERN
from shardfit.messages.streams import Answers, DaemonInfo, DaemonSettings, StreamInfo, StreamSettings
from shardfit.transport.connection import connect_quickest
from shardfit.transport.endpoint import Encoded
from shardfit.transport.retry import retry

DEFAULT_WINDOW = 16_384
MAX_WINDOW = 1_000_000
MAX_BATCH = 10_000

_MEDIA_TYPES = {"vw": "text/plain", "json": JSON, "arrow": ARROW}


@dataclass
class LossTotals:
    """The examples answered so far, and the weighted loss and the weight of those that have a label."""

    examples: int = 0
    loss: float = 0.0
    weight: float = 0.0

    @property
    def average_loss(self) -> float | None:
        return self.loss / self.weight if self.weight else None

    def add(self, answers: Answers, rows: slice = slice(None)) -> None:
        loss, weight = answers.totals(rows)
        self.examples += len(answers.predictions[rows])
        self.loss += loss
        self.weight += weight


class StreamClient:
    """One stream. Batches and snapshots are retried for `retry_timeout` seconds while the cluster is away."""

    def __init__(
        self,
        url: str,
        token: str | None,
        name: str,
        retry_timeout: float,
        on_retry: Callable[[str], None] = lambda cause: None,
    ) -> None:
        """`on_retry` is given the cause before each further attempt at a batch."""
        if not re.fullmatch(NAME_PATTERN, name):
            raise InvalidInputError(
                f"name={quoted(name)}: use up to 100 letters, digits and _.-, from a letter or digit"
            )
        self._connection = connect_quickest(url, token, JSON)
        self._path = f"/v1/streams/{name}"
        self._daemon_path = f"/v1/daemons/{name}"
        self._retry_timeout = retry_timeout
        self._on_retry = on_retry

    def close(self) -> None:
        self._connection.close()

    def describe(self) -> StreamInfo:
        return self._connection.call(StreamInfo, "GET", self._path)

    def delete(self) -> None:
        self._connection.request("DELETE", self._path)

    def create(self, settings: StreamSettings, model: bytes | None) -> tuple[StreamInfo, bool]:
        """Create the stream or join it, with `model` as a warm start. Return it, and whether it is new."""
        if model is not None:
            settings.init_model = self._connection.request("POST", "/v1/models", Encoded(model)).read(ModelInfo).id
        try:
            response = self._connection.request("PUT", self._path, settings)
        finally:
            if model is not None:
                self._connection.request("DELETE", f"/v1/models/{settings.init_model}")
        return response.read(StreamInfo), response.status == 201

    def snapshot(self) -> tuple[ModelInfo, bytes]:
        """Register the stream's weights as a model, and return that model's description and its file."""
        info = retry(partial(self._connection.call, ModelInfo, "POST", f"{self._path}/snapshot"), self._retry_timeout)
        file = retry(partial(self._connection.request, "GET", f"/v1/models/{info.id}/file"), self._retry_timeout)
        return info, file.body

    def start_daemon(self, settings: DaemonSettings) -> DaemonInfo:
        return self._connection.call(DaemonInfo, "PUT", self._daemon_path, settings)

    def describe_daemon(self) -> DaemonInfo:
        return self._connection.call(DaemonInfo, "GET", self._daemon_path)

    def stop_daemon(self) -> None:
        self._connection.request("DELETE", self._daemon_path)

    def open_window(self, size: int, batch: int | None, learn: bool) -> Window:
        """Return a window of at most `size` unanswered examples, which posts at most `batch` of them in a call."""
        if not 1 <= size <= MAX_WINDOW:
            raise InvalidInputError(f"window={size}: use 1 to {MAX_WINDOW:,}")
        if batch is not None and not 1 <= batch <= MAX_BATCH:
            raise InvalidInputError(f"batch={batch}: use 1 to {MAX_BATCH:,}")
        batch = batch or max(1, size // IN_FLIGHT)
        return Window(size, min(batch, size, MAX_BATCH), partial(self._post, learn))

    def _post(self, learn: bool, batch: OutgoingBatch) -> Answers:
        """Post a batch until it is answered. Its sequence number keeps a retry from being learned twice."""

        def on_retry(error: Exception) -> None:
            if batch.is_wanted():
                self._on_retry(str(error).rstrip("."))

        return retry(partial(self._post_in_turn, learn, batch), self._retry_timeout, on_retry=on_retry)

    def _post_in_turn(self, learn: bool, batch: OutgoingBatch) -> Answers:
        """Post a batch, and post it again whenever the stream times out waiting for the batches before it."""
        query = {"learn": learn, "partial": True, "sender": batch.sender, "sequence": batch.sequence}
        path = f"{self._path}/examples?{urlencode(query)}"
        body = Encoded(batch.content, _MEDIA_TYPES[batch.form])
        while batch.is_wanted():
            was_next = batch.is_next()
            try:
                return self._connection.request("POST", path, body).read(Answers)
            except RoundTimeoutError as error:
                if was_next:  # the stream waits for a batch that it has already answered
                    raise ConflictError(f"the stream may have been deleted and made again: {error}") from None
        raise NotFoundError("the sender has stopped")
