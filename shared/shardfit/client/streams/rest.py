"""One stream, through the aggregator's public routes, and a sender's running totals."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from shardfit.client.streams.window import IN_FLIGHT, OutgoingBatch, Window
from shardfit.errors import ConflictError, InvalidInputError, NotFoundError, RoundTimeoutError, UnavailableError, quoted
from shardfit.messages.codec import ARROW, JSON
from shardfit.messages.models import ModelInfo
from shardfit.messages.stores import NAME_PATTERN
from shardfit.messages.streams import Answers, StreamInfo, StreamSettings
from shardfit.transport.connection import Connection, read_reply, retry

DEFAULT_WINDOW = 16_384
MAX_WINDOW = 1_000_000
MAX_BATCH = 10_000

_MEDIA_TYPES = {"vw": "text/plain", "json": JSON, "arrow": ARROW}


@dataclass
class LossTotals:
    examples: int = 0
    loss: float = 0.0
    weight: float = 0.0

    @property
    def average_loss(self) -> float | None:
        return self.loss / self.weight if self.weight else None

    def add(self, answers: Answers, some: slice = slice(None)) -> None:
        loss, weight = answers.totals(some)
        self.examples += len(answers.predictions[some])
        self.loss, self.weight = self.loss + loss, self.weight + weight


class StreamClient:
    def __init__(
        self,
        url: str,
        token: str | None,
        name: str,
        retry_timeout: float,
        while_away: Callable[[str], None] = lambda why: None,
    ) -> None:
        if not re.fullmatch(NAME_PATTERN, name):
            raise InvalidInputError(
                f"name={quoted(name)}: use up to 100 letters, digits and _.-, from a letter or digit"
            )
        self._connection, self._path = Connection(url, token), f"/v1/streams/{name}"
        self._retry_timeout, self._while_away = retry_timeout, while_away

    def close(self) -> None:
        self._connection.close()

    def describe(self) -> StreamInfo:
        return self._connection.call(StreamInfo, "GET", self._path)

    def delete(self) -> None:
        self._connection.send("DELETE", self._path)

    def create(self, settings: StreamSettings, model: bytes | None) -> tuple[StreamInfo, bool]:
        """With whether it is new."""
        if model is not None:
            settings.init_model = self._connection.call(ModelInfo, "POST", "/v1/models", content=model).id
        try:
            response = self._connection.send("PUT", self._path, settings)
        finally:
            if model is not None:
                self._connection.send("DELETE", f"/v1/models/{settings.init_model}")
        return read_reply(StreamInfo, response), response.status_code == 201

    def snapshot(self) -> tuple[ModelInfo, bytes]:
        info = retry(partial(self._connection.call, ModelInfo, "POST", f"{self._path}/snapshot"), self._retry_timeout)
        return info, retry(
            partial(self._connection.send, "GET", f"/v1/models/{info.id}/file"), self._retry_timeout
        ).content

    def open_window(self, size: int, batch: int | None, learn: bool) -> Window:
        if not 1 <= size <= MAX_WINDOW:
            raise InvalidInputError(f"window={size}: use 1 to {MAX_WINDOW:,}")
        if batch is not None and not 1 <= batch <= MAX_BATCH:
            raise InvalidInputError(f"batch={batch}: use 1 to {MAX_BATCH:,}")
        return Window(size, min(batch or max(1, size // IN_FLIGHT), size, MAX_BATCH), partial(self._post, learn))

    def _post(self, learn: bool, batch: OutgoingBatch) -> Answers:
        query = {"learn": learn, "partial": True, "sender": batch.sender, "sequence": batch.sequence}
        options = {"content": batch.content, "params": query, "headers": {"Content-Type": _MEDIA_TYPES[batch.form]}}

        def attempt() -> Answers:
            while batch.is_wanted():
                was_next = batch.is_next()
                try:
                    return self._connection.call(Answers, "POST", f"{self._path}/examples", None, **options)
                except RoundTimeoutError as error:
                    if was_next:
                        raise ConflictError(f"the stream may have been deleted and made again: {error}") from None
                except UnavailableError as error:
                    if batch.is_wanted():
                        self._while_away(str(error).rstrip("."))
                    raise
            raise NotFoundError("the sender has stopped")

        return retry(attempt, self._retry_timeout)
