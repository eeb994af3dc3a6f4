"""`Sender`: stream examples to a live learner, from a Python program."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple, Self

from shardfit.client.model import Model
from shardfit.client.streams.namespace_watch import NamespaceWatch
from shardfit.client.streams.rest import DEFAULT_WINDOW, LossTotals, StreamClient
from shardfit.client.streams.rows import row_block
from shardfit.client.streams.window import ExampleBlock, Window
from shardfit.errors import InvalidInputError, warn_all
from shardfit.messages.codec import validate
from shardfit.messages.streams import DaemonInfo, DaemonSettings, StreamSettings
from shardfit.transport.address import resolve_token, resolve_url
from shardfit.util.files import replacing

Example = str | bytes | Mapping[str, Any]


class Answer(NamedTuple):
    """What the learner predicted for an example before learning it. `loss` is None if it had no label."""

    prediction: float | str
    tag: str | None
    loss: float | None


class Sender:
    """Streams examples to a live learner, which predicts each before it learns it.

        with Sender("clicks", params={"loss": "logistic"}) as sender:
            for answer in sender.answers(["1 | a b", {"label": -1, "a": 2}]):
                print(answer.prediction)

    An example is one of Vowpal Wabbit's lines, or a mapping of names to values. The stream is created if it does
    not exist, and `created` tells whether it was. If it does exist, the settings given must match its own.
    """

    def __init__(
        self,
        name: str,
        *,
        url: str | None = None,
        token: str | None = None,
        params: Mapping[str, Any] | None = None,
        classes: int | Sequence[object] | None = None,
        columns: Mapping[str, str] | None = None,
        label: str | None = None,
        weight: str | None = None,
        init_model: Model | str | os.PathLike[str] | None = None,
        window: int = DEFAULT_WINDOW,
        batch: int | None = None,
        patience: float = 600,
    ) -> None:
        """Create the stream, or join it.

        At most `window` examples are unanswered at a time, and at most `batch` go in one call. Calls are retried for
        `patience` seconds while the cluster is away.
        """
        names = classes if classes is None or isinstance(classes, int) else [_class_name(one) for one in classes]
        fields = {"params": dict(params or {}), "classes": names, "columns": columns, "label": label, "weight": weight}
        settings = validate(StreamSettings, fields)
        model = _read_model(init_model) if init_model else None
        self._client = StreamClient(resolve_url(url), resolve_token(token), name, patience)
        self._sizes = (window, batch)
        self._totals = LossTotals()
        self._client.open_window(window, batch, learn=False).close()  # a wrong size creates no stream
        stream, self.created = self._client.create(settings, model)
        self._watch = NamespaceWatch(stream)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Disconnect. The stream stays on the cluster.

        If it was new, warn of any interaction whose namespace did not occur in the examples that it was sent.
        """
        self._client.close()
        warn_all(self._watch.take_notes(), stacklevel=2)

    @property
    def examples(self) -> int:
        """The number of examples that have been answered in the latest call of `send` or `answers`."""
        return self._totals.examples

    @property
    def average_loss(self) -> float | None:
        """The average loss of those examples, or None if none of them has a label."""
        return self._totals.average_loss

    def send(self, examples: Iterable[Example], *, learn: bool = True) -> float | None:
        """Send examples, and return their average loss once all are acknowledged."""
        for _ in self.answers(examples, learn=learn):
            pass
        return self.average_loss

    def answers(self, examples: Iterable[Example], *, learn: bool = True) -> Iterator[Answer]:
        """Send examples, and yield their answers in order.

        If an example is faulty, or `examples` raises, all before it are learned and answered before the error comes.
        """
        if isinstance(examples, str | bytes | Mapping) or hasattr(examples, "columns"):
            raise InvalidInputError(
                "give an iterable of examples, such as a list, an open file or frame.to_dict('records')"
            )
        self._totals = LossTotals()
        failure = None
        with closing(self._client.open_window(*self._sizes, learn)) as window:
            blocks = (_as_block(example, number) for number, example in enumerate(examples, 1))
            while failure is None:
                while window.is_full or window.has_answers:
                    yield from self._take(window) or ()
                try:
                    window.put(self._watch.see(next(blocks)) if learn else next(blocks))
                except Exception as error:  # StopIteration too
                    failure = error
            window.end()
            while (answers := self._take(window)) is not None:
                yield from answers
        if not isinstance(failure, StopIteration):
            raise failure

    def snapshot(self, path: str | os.PathLike[str] | None = None) -> str:
        """Make a model of every acknowledged example, and return its id. With a path, also save its file."""
        info, content = self._client.snapshot()
        if path is not None:
            with replacing(Path(path)) as file:
                file.write(content)
        return info.id

    def start_daemon(self, port: int | None = None, *, learn: bool | None = None) -> DaemonInfo:
        """Have the stream answer on a TCP port of the aggregator as `vw --daemon` does, without any token.

        A new daemon learns on port 26542 by default, and one that runs keeps what is not given. Port 0 means any free
        one. It stays open after this sender is closed.
        """
        return self._client.start_daemon(validate(DaemonSettings, {"port": port, "learn": learn}))

    def describe_daemon(self) -> DaemonInfo:
        """Return the stream's port and its number of clients, or raise NotFoundError if it has no daemon."""
        return self._client.describe_daemon()

    def stop_daemon(self) -> None:
        """Close the stream's port, and disconnect its clients."""
        self._client.stop_daemon()

    def delete(self) -> None:
        """Delete the stream, but not its snapshots."""
        self._client.delete()

    def _take(self, window: Window) -> Iterator[Answer] | None:
        """Wait for the next batch's answers, and add them to the totals. Return None after the last batch."""
        answers = window.take()
        if answers is None:
            return None
        self._totals.add(answers)
        return map(Answer, answers.predictions, answers.tags, answers.losses)


def _class_name(name: object) -> str:
    return str(name).lower() if isinstance(name, bool) else str(name)


def _as_block(example: Example, number: int) -> ExampleBlock:
    if isinstance(example, str | bytes):
        line = (example.encode() if isinstance(example, str) else example).rstrip(b"\r\n")
        if b"\n" in line or b"\r" in line:
            raise InvalidInputError(f"example {number} has several lines: give each by itself")
        return ExampleBlock("vw", line + b"\n", 1, "example", number)
    return row_block(example, "example", number)


def _read_model(model: Model | str | os.PathLike[str]) -> bytes:
    return model.to_bytes() if isinstance(model, Model) else Path(model).read_bytes()
