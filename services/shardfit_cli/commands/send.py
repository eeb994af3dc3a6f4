"""`shardfit send`: one thread reads and fills the window, and this one takes the answers."""

import io
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from shardfit.client.streams.rest import LossTotals, StreamClient
from shardfit.client.streams.window import ExampleBlock, Window
from shardfit.errors import InvalidInputError, NotFoundError, ShardfitError, TooLargeError, quoted
from shardfit.formats.io.sources import SourceFile, list_files
from shardfit.formats.reading import files_with_content, find_format
from shardfit.messages.codec import validate
from shardfit.messages.datasets import ReadOptions
from shardfit.messages.streams import Answers, StreamInfo, StreamSettings
from shardfit.util.files import replacing
from shardfit.util.progress import tell
from shardfit_cli.commands.describe_export import find_model
from shardfit_cli.commands.send_sources import describe_table, read_pipe, read_rows, read_text
from shardfit_cli.output import check_destination, print_json

_RETRY_SECONDS = 600


@dataclass(frozen=True)
class SendArgs:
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


def run_sending(args: SendArgs, url: str, as_json: bool) -> None:
    files = _list_files(args)
    _check_destinations(args, files)
    with ExitStack() as stack:
        client = StreamClient(url, os.environ.get("SHARDFIT_TOKEN"), args.name, _RETRY_SECONDS, _Away().tell)
        stack.enter_context(closing(client))
        window = stack.enter_context(closing(client.open_window(args.window, args.batch, args.learn)))
        blocks = _read(args, files, _open_stream(client, args, files, url), window.batch)
        out = stack.enter_context(io.FileIO(args.out or sys.stdout.fileno(), "w", closefd=bool(args.out)))
        table, fate = _RunningTable(), "learned" if args.learn else "answered"
        try:
            with _stopping_gently(window) as signals:
                _take_answers(window, blocks, table, out if args.out or not as_json else None)
        except (InvalidInputError, TooLargeError, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise ShardfitError(
                f"{cause}; the first {table.totals.examples:,} example(s) were {fate}, and no others"
            ) from None
        table.end()
        if signals:
            tell(f"note: Stopped. The first {table.totals.examples:,} example(s) were {fate}, and no others.")
        if args.save:
            info, content = client.snapshot()
            with replacing(args.save) as file:
                file.write(content)
            tell(f"Saved {info.id} to {args.save}")
    if as_json:
        print_json({"examples": table.totals.examples, "average_loss": table.totals.average_loss})
    if signals:
        sys.exit(128 + signals[0])


def _list_files(args: SendArgs) -> list[SourceFile]:
    """None for a pipe."""
    if args.data not in ("-", "/dev/stdin") and not Path(args.data).is_fifo():
        return files_with_content(list_files([args.data]))
    if args.options.format not in (None, "vw", "jsonl") or args.options.encoding != "utf-8":
        raise InvalidInputError("a pipe takes Vowpal Wabbit's text or JSON Lines, in UTF-8: give others as files")
    return []


def _check_destinations(args: SendArgs, files: list[SourceFile]) -> None:
    for destination, flag in ((args.out, "--out"), (args.save, "--save")):
        if destination:
            check_destination(destination, [*files, *([args.out] if args.out and flag == "--save" else [])], flag)
            if (
                not files
                and destination.is_file()
                and os.path.samestat(destination.stat(), os.fstat(sys.stdin.fileno()))
            ):
                raise InvalidInputError(f"{flag} {quoted(str(destination), 200)} would overwrite an input")


def _open_stream(client: StreamClient, args: SendArgs, files: list[SourceFile], url: str) -> StreamInfo:
    settings, existing = args.settings, None
    start = find_model(args.init_model, url) if args.init_model else None
    try:
        existing = client.describe()
    except NotFoundError:
        if not (args.learn or start):
            raise
    lines = ("vw", "libsvm") if settings.label or args.ignore else ("vw", "libsvm", "jsonl")
    is_table, known = any(find_format(file, args.options) not in lines for file in files), existing or start
    if args.ignore and (not is_table or (known and {one.name for one in known.task.features} & {*args.ignore})):
        raise InvalidInputError("--ignore chooses among a table's columns, when that table makes the stream")
    if is_table and not known:
        described = describe_table(files, args.options, settings, args.ignore)
        settings = validate(StreamSettings, dict(settings) | described)
    stream, is_new = client.create(settings, start.to_bytes() if start else None)
    if is_new:
        shown = ", ".join(f"{name}={stream.params[name]}" for name in ("solver", "loss", "bits"))
        tell(f"Created the stream {quoted(stream.name)}, with {shown}.")
    return stream


def _read(args: SendArgs, files: list[SourceFile], stream: StreamInfo, batch: int) -> Iterator[ExampleBlock]:
    options = args.options
    if not files:
        yield from read_pipe(args.data, options, batch)
    for file in files:
        if (format := find_format(file, options)) == "vw" or (format == "jsonl" and not stream.task.is_table):
            yield from read_text(file, options.model_copy(update={"format": format}), batch)
        else:
            yield from read_rows(file, options, stream, args.learn, batch)


@contextmanager
def _stopping_gently(window: Window) -> Iterator[list[int]]:
    """At a first signal the batches in flight are awaited, so that what was learned is known."""
    received: list[int] = []

    def stop(number: int, frame: object) -> None:
        if received:
            sys.exit(128 + number)
        received.append(number)
        threading.Thread(target=window.abandon).start()  # this one may be inside the window's lock

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _take_answers(
    window: Window, blocks: Iterator[ExampleBlock], table: "_RunningTable", out: io.FileIO | None
) -> None:
    failure = None
    for answers in _exchange(window, blocks):
        try:
            unwritten = answers.as_lines().encode() if out and not failure else b""
            while out and unwritten:
                unwritten = unwritten[out.write(unwritten) :]
        except OSError as error:
            failure = error
            window.abandon()
        table.add(answers)
    if failure:
        raise failure


def _exchange(window: Window, blocks: Iterator[ExampleBlock]) -> Iterator[Answers]:
    failures: list[Exception] = []

    def fill() -> None:
        try:
            all(map(window.put, blocks))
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
        self.totals, self._shown = LossTotals(), LossTotals()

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
        losses = now.average_loss, LossTotals(0, now.loss - then.loss, now.weight - then.weight).average_loss
        tell(f"{now.examples:>14,}  " + "  ".join(f"{'-' if loss is None else f'{loss:.6f}':>14}" for loss in losses))
        self._shown = LossTotals(**vars(now))
