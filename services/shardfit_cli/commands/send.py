"""`shardfit send`: check the arguments, open the stream, and send the examples with the parts in `sending`."""

import io
import os
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

from typer import Argument, Option

from shardfit.errors import InvalidInputError, NotFoundError, ShardfitError, TooLargeError, quoted
from shardfit.messages.codec import validate
from shardfit.messages.datasets import ReadOptions
from shardfit.transport.address import resolve_token, resolve_url
from shardfit.util.files import replacing
from shardfit.util.progress import tell
from shardfit_cli.flags import (
    Classes,
    Ignore,
    InitModel,
    Label,
    Params,
    StreamName,
    Url,
    Weight,
    parse_classes,
    parse_params,
)
from shardfit_cli.output import check_destination, print_json, tell_created
from shardfit_cli.read_flags import with_read_flags

if TYPE_CHECKING:
    from shardfit.client.streams.rest import StreamClient
    from shardfit.formats.io.sources import SourceFile
    from shardfit.messages.streams import StreamInfo, StreamSettings

_RETRY_SECONDS = 600


class SendArgs(NamedTuple):
    data: str
    options: ReadOptions
    url: str
    name: str
    settings: "StreamSettings"
    ignore: list[str]
    init_model: Path | None
    window: int
    batch: int | None
    learn: bool
    out: Path | None
    save: Path | None


@with_read_flags
def send(
    name: StreamName,
    data: Annotated[
        str, Argument(metavar="DATA", help="A file, a folder, a glob, a URI, or - for standard input.")
    ] = "-",
    url: Url = None,
    param: Params = None,
    window: Annotated[int | None, Option(metavar="N", help="The most unanswered examples. By default 16,384.")] = None,
    batch: Annotated[
        int | None, Option(metavar="N", help="The most in one call. By default, a quarter of that.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="For the predictions. By default, standard output.")
    ] = None,
    predict_only: Annotated[bool, Option("--predict-only", help="Learn nothing.")] = False,
    save: Annotated[Path | None, Option(metavar="MODEL", help="At the end, save a snapshot here.")] = None,
    init_model: InitModel = None,
    classes: Classes = None,
    label: Label = None,
    weight: Weight = None,
    ignore: Ignore = None,
    as_json: Annotated[bool, Option("--json", help="Print the totals as JSON, and predictions only to --out.")] = False,
    *,
    options: ReadOptions,
) -> None:
    """Stream examples to a live linear learner, which predicts each before it learns it."""
    from shardfit.client.streams.rest import DEFAULT_WINDOW
    from shardfit.messages.streams import StreamSettings

    fields = {"params": parse_params(param or []), "classes": parse_classes(classes), "label": label, "weight": weight}
    args = SendArgs(
        data=data,
        options=options,
        url=resolve_url(url),
        name=name,
        settings=validate(StreamSettings, fields),
        ignore=ignore or [],
        init_model=init_model,
        window=DEFAULT_WINDOW if window is None else window,
        batch=batch,
        learn=not predict_only,
        out=out,
        save=save,
    )
    files = _list_files(args)
    _check_destinations(args, files)
    _send_examples(args, files, as_json)


def _send_examples(args: SendArgs, files: "list[SourceFile]", as_json: bool) -> None:
    """Send the files, or with none the pipe. However it ends, say how many examples were learned."""
    from shardfit.client.streams.namespace_watch import NamespaceWatch
    from shardfit.client.streams.rest import StreamClient
    from shardfit_cli.sending.exchange import draining_on_signal, exchange
    from shardfit_cli.sending.loss_table import LossTable
    from shardfit_cli.sending.sources import read_files, read_pipe

    client = StreamClient(args.url, resolve_token(), args.name, _RETRY_SECONDS, _tell_first_retry())
    with ExitStack() as stack:
        stack.enter_context(closing(client))
        window = stack.enter_context(closing(client.open_window(args.window, args.batch, args.learn)))
        stream = _open_stream(client, args, files)
        if files:
            blocks = read_files(files, args.options, stream, args.learn, window.batch)
        else:
            blocks = read_pipe(args.data, args.options, window.batch)
        watch = NamespaceWatch(stream)
        blocks = map(watch.see, blocks) if args.learn else blocks
        out = stack.enter_context(io.FileIO(args.out or sys.stdout.fileno(), "w", closefd=bool(args.out)))
        table = LossTable()
        verb = "learned" if args.learn else "answered"
        try:
            with draining_on_signal(window) as signals:
                exchange(window, blocks, out if args.out or not as_json else None, table.add)
        except (InvalidInputError, TooLargeError, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise ShardfitError(
                f"{cause}; the first {table.totals.examples:,} example(s) were {verb}, and no others"
            ) from None
        table.end()
        for note in watch.take_notes():
            tell(f"note: {note}")
        if signals:
            tell(f"note: Stopped. The first {table.totals.examples:,} example(s) were {verb}, and no others.")
        if args.save:
            info, content = client.snapshot()
            with replacing(args.save) as file:
                file.write(content)
            tell(f"Saved {info.id} to {args.save}")
    if as_json:
        print_json({"examples": table.totals.examples, "average_loss": table.totals.average_loss})
    if signals:
        sys.exit(128 + signals[0])


def _list_files(args: SendArgs) -> "list[SourceFile]":
    """Return the files to send, or an empty list for a pipe."""
    from shardfit.formats.io.sources import list_files
    from shardfit.formats.reading import files_with_content

    if args.data not in ("-", "/dev/stdin") and not Path(args.data).is_fifo():
        return files_with_content(list_files([args.data]))
    if args.options.format not in (None, "vw", "jsonl") or args.options.encoding != "utf-8":
        raise InvalidInputError("a pipe takes Vowpal Wabbit's text or JSON Lines, in UTF-8: give others as files")
    return []


def _check_destinations(args: SendArgs, files: "list[SourceFile]") -> None:
    """Refuse an --out or a --save that would overwrite an input, or the other."""
    in_use: list[SourceFile | Path] = [*files]
    for flag, destination in (("--out", args.out), ("--save", args.save)):
        if not destination:
            continue
        check_destination(destination, in_use, flag)
        if not files and _is_standard_input(destination):
            raise InvalidInputError(f"{flag} {quoted(str(destination), 200)} would overwrite an input")
        in_use.append(destination)


def _is_standard_input(path: Path) -> bool:
    return path.is_file() and os.path.samestat(path.stat(), os.fstat(sys.stdin.fileno()))


def _open_stream(client: "StreamClient", args: SendArgs, files: "list[SourceFile]") -> "StreamInfo":
    """Join the stream, or create it. A new stream takes its columns from --init-model, or else from a table."""
    from shardfit.formats.reading import find_format
    from shardfit.messages.streams import StreamSettings

    start = None
    if args.init_model:
        from shardfit_cli.model_files import find_model  # which loads every learner

        start = find_model(args.init_model, args.url)
    try:
        existing = client.describe()
    except NotFoundError:
        if not (args.learn or start):
            raise
        existing = None
    settings = args.settings
    known = existing or start  # whichever has fixed the columns already
    line_formats = ("vw", "libsvm") if settings.label or args.ignore else ("vw", "libsvm", "jsonl")
    is_table = any(find_format(file, args.options) not in line_formats for file in files)
    ignores_a_feature = known is not None and any(feature.name in args.ignore for feature in known.task.features)
    if ignores_a_feature or (args.ignore and not is_table):
        raise InvalidInputError("--ignore chooses among a table's columns, when that table makes the stream")
    if is_table and not known:
        from shardfit_cli.sending.table_settings import describe_table

        described = describe_table(files, args.options, settings, args.ignore)
        settings = validate(StreamSettings, dict(settings) | described)
    stream, is_new = client.create(settings, start.to_bytes() if start else None)
    if is_new:
        tell_created(stream)
    return stream


def _tell_first_retry() -> Callable[[str], None]:
    """Return a function that prints why the cluster is away, only once however many threads call it."""
    told = threading.Lock()

    def on_retry(cause: str) -> None:
        if told.acquire(blocking=False):
            tell(f"note: {cause}. Trying again for 10 minutes.")

    return on_retry
