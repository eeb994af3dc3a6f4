"""`shardfit daemon`: have a stream answer on a TCP port as `vw --daemon` does."""

from contextlib import closing
from typing import Annotated

from typer import Option

from shardfit.errors import ShardfitError, quoted
from shardfit.messages.codec import validate
from shardfit.transport.address import resolve_token, resolve_url
from shardfit_cli.flags import AsJson, Classes, InitModel, Params, StreamName, Url, parse_classes, parse_params
from shardfit_cli.output import print_json, tell_created


def daemon(
    name: StreamName,
    port: Annotated[int | None, Option(metavar="P", help="For a new daemon, 26542. 0 means any free port.")] = None,
    learn: Annotated[
        bool | None, Option("--learn/--predict-only", help="Whether to learn the port's lines. A new daemon does.")
    ] = None,
    url: Url = None,
    param: Params = None,
    init_model: InitModel = None,
    classes: Classes = None,
    as_json: AsJson = False,
) -> None:
    """Have a stream answer on a TCP port as vw --daemon does, until `delete daemon/STREAM`."""
    from shardfit.client.streams.rest import StreamClient
    from shardfit.messages.streams import DaemonSettings, StreamSettings
    from shardfit_cli.model_files import find_model

    url = resolve_url(url)
    asked = validate(DaemonSettings, {"port": port, "learn": learn})
    settings = validate(StreamSettings, {"params": parse_params(param or []), "classes": parse_classes(classes)})
    start = find_model(init_model, url).to_bytes() if init_model else None
    with closing(StreamClient(url, resolve_token(), name, retry_timeout=0)) as client:
        if learn is False and not start:
            client.describe()  # which refuses a missing stream, since a new one would only ever predict 0
        stream, is_new = client.create(settings, start)
        try:
            info = client.start_daemon(asked)
        except ShardfitError:
            if is_new and not client.describe().examples:
                client.delete()
            raise
        if is_new:
            tell_created(stream)
    if as_json:
        print_json(info.model_dump())
    else:
        verb = "learns" if info.learn else "only predicts"
        print(f"The stream {quoted(name)} {verb} on the aggregator's {info.host} port {info.port}, with no token.")
