"""`shardfit send`: one thread reads and fills the window, and this one takes the answers."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from shardfit._errors import InvalidInputError, NotFoundError, quoted
from shardfit._files import replacing
from shardfit.client._stream_link import StreamLink, Totals
from shardfit.client._window import Piece, Window
from shardfit.formats._reading import files_with_content, find_format
from shardfit.formats._sources import SourceFile, list_files
from shardfit.messages._codec import validate
from shardfit.messages._datasets import ReadOptions
from shardfit.messages._streams import Answers, StreamInfo, StreamSettings
from shardfit_cli._model_files import load_model
from shardfit_cli._output import check_destination, print_json, tell
from shardfit_cli._send_sources import describe_table, read_rows, read_standard_input, read_text

_PATIENCE_SECONDS = 600


@dataclass(frozen=True)
class Delivery:
    data: str
    options: ReadOptions
    name: str
    settings: StreamSettings
    ignore: list[str]
    init_model: Path | None
    window: int
    batch: int | None
    learn: bool
    out: Path | None
    save: Path | None


def run_sending(delivery: Delivery, url: str, as_json: bool) -> None:
    files = _list_files(delivery)
    for destination, flag in ((delivery.out, "--out"), (delivery.save, "--save")):
        if destination:
            check_destination(destination, files, flag)
    with ExitStack() as stack:
        link = StreamLink(url, os.environ.get("SHARDFIT_TOKEN"), delivery.name, _PATIENCE_SECONDS, _Away().tell)
        stack.enter_context(closing(link))
        window = stack.enter_context(closing(link.open_window(delivery.window, delivery.batch, delivery.learn)))
        pieces = _read(delivery, files, _open_stream(link, delivery, files), window.batch)
        out = stack.enter_context(delivery.out.open("wb")) if delivery.out else None if as_json else sys.stdout.buffer
        table = _RunningTable()
        try:
            for answers in _exchange(window, pieces):
                if out:
                    out.write(answers.as_lines().encode())
                    out.flush()
                table.add(answers)
        except InvalidInputError as error:
            fate = "learned" if delivery.learn else "answered"
            raise InvalidInputError(
                f"{error}; only the {table.totals.examples:,} earlier example(s) were {fate}"
            ) from None
        table.end()
        outcome = {"examples": table.totals.examples, "average_loss": table.totals.average_loss}
        if delivery.save:
            info, content = link.snapshot()
            with replacing(delivery.save) as file:
                file.write(content)
            tell(f"Saved {info.id} to {delivery.save}")
    if as_json:
        print_json(outcome)


def _list_files(delivery: Delivery) -> list[SourceFile]:
    if delivery.data not in ("-", "/dev/stdin"):
        return files_with_content(list_files([delivery.data]))
    if delivery.options.format not in (None, "vw", "jsonl") or delivery.options.encoding != "utf-8":
        raise InvalidInputError(
            "standard input takes Vowpal Wabbit's text or JSON Lines, in UTF-8: give others as files"
        )
    return []


def _open_stream(link: StreamLink, delivery: Delivery, files: list[SourceFile]) -> StreamInfo:
    settings, existing = delivery.settings, None
    start = load_model(delivery.init_model).to_bytes() if delivery.init_model else None
    try:
        existing = link.describe()
    except NotFoundError:
        if not (delivery.learn or start):
            raise
    is_table = any(find_format(file, delivery.options) not in ("vw", "libsvm") for file in files)
    if is_table and not (existing or start):
        settings = validate(
            StreamSettings, dict(settings) | describe_table(files, delivery.options, settings, delivery.ignore)
        )
    stream, is_new = link.create(settings, start)
    if is_new:
        shown = ", ".join(f"{name}={stream.params[name]}" for name in ("solver", "loss", "bits"))
        tell(f"Created the stream {quoted(stream.name)}, with {shown}.")
    if used := set(delivery.ignore) & {one.name for one in stream.task.features} or (not is_table and delivery.ignore):
        raise InvalidInputError(
            f"--ignore {quoted(min(used))}: a stream's columns are chosen from a table, when it is made"
        )
    return stream


def _read(delivery: Delivery, files: list[SourceFile], stream: StreamInfo, batch: int) -> Iterator[Piece]:
    options = delivery.options
    if not files:
        yield from read_standard_input(options, batch)
    for file in files:
        if find_format(file, options) == "vw":
            yield from read_text(file, options, batch)
        else:
            yield from read_rows(file, options, stream, delivery.learn, batch)


def _exchange(window: Window, pieces: Iterator[Piece]) -> Iterator[Answers]:
    failures: list[Exception] = []

    def fill() -> None:
        try:
            all(map(window.put, pieces))
        except Exception as error:
            failures.append(error)
        window.end()

    threading.Thread(target=fill, name="reader", daemon=True).start()
    yield from iter(window.take, None)
    if failures:
        raise failures[0]


class _Away:
    def __init__(self) -> None:
        self._told = threading.Lock()

    def tell(self, why: str) -> None:
        if self._told.acquire(blocking=False):
            tell(f"note: {why}. Trying again for 10 minutes.")


class _RunningTable:
    """A line each time that the number of examples has doubled."""

    def __init__(self) -> None:
        self.totals, self._shown = Totals(), Totals()

    def add(self, answers: Answers) -> None:
        start, count = 0, len(answers.predictions)
        while start < count:
            due = max(1, 2 * self._shown.examples)
            stop = min(count, start + due - self.totals.examples)
            self.totals.add(answers, slice(start, stop))
            if self.totals.examples == due:
                self._show()
            start = stop

    def end(self) -> None:
        if self.totals.examples > self._shown.examples:
            self._show()
        if self.totals.average_loss is None:
            tell(f"note: {'No example had a label.' if self.totals.examples else 'There were no examples.'}")

    def _show(self) -> None:
        now, then = self.totals, self._shown
        if not then.examples:
            tell(f"{'examples':>14}  {'average loss':>14}  {'since last':>14}")
        losses = now.average_loss, Totals(0, now.loss - then.loss, now.weight - then.weight).average_loss
        tell(f"{now.examples:>14,}  " + "  ".join(f"{'-' if loss is None else f'{loss:.6f}':>14}" for loss in losses))
        self._shown = Totals(**vars(now))
