"""Commands that run a cluster, or one of its services."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from shardfit.errors import InvalidInputError
from shardfit.transport.address import DEFAULT_PORT
from shardfit_cli.service_flags import (
    Allow,
    AllowWrite,
    Certificate,
    CertificateKey,
    Host,
    State,
    port_option,
    read_settings,
)
from shardfit_service.settings import AggregatorSettings, DatasplitSettings, WorkerSettings


def up(
    workers: Annotated[
        int | None, Option(min=0, max=256, metavar="N", help="By default, one for each machine.")
    ] = None,
    port: Annotated[int | None, port_option("8700")] = None,
    host: Host = None,
    state: Annotated[
        Path, Option(metavar="DIR", envvar="SHARDFIT_STATE", help="Where to keep data sets, jobs and models.")
    ] = Path("shardfit-state"),
    allow: Allow = None,
    allow_write: AllowWrite = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run the services as actors of this Ray cluster.")
    ] = None,
) -> None:
    """Run a whole cluster on this machine, or on Ray, until Ctrl-C."""
    from shardfit_cli.launchers.local import LocalCluster
    from shardfit_cli.launchers.ray import RayCluster

    settings = read_settings(AggregatorSettings, host=host, port=port)
    if settings.tls_cert:
        raise InvalidInputError("up serves plain HTTP: for TLS, start the three services by their own commands")
    cluster = RayCluster(ray) if ray else LocalCluster(settings.bearer, {"SHARDFIT_LOG_LEVEL": "warning", **os.environ})
    try:
        with suppress(KeyboardInterrupt):
            started = cluster.start(workers, state, allow or [], settings.host, settings.port, allow_write or [])
            print(cluster.url, flush=True)
            print(
                f"shardfit is up with {started} worker(s), and its state in {state}. Ctrl-C stops it.", file=sys.stderr
            )
            while True:
                time.sleep(0.2)
                cluster.revive()
    finally:
        cluster.stop()


def scale(
    workers: Annotated[int, Argument(min=0, max=256, metavar="N", help="How many there should be.")],
    ray: Annotated[str, Option(metavar="ADDRESS", help="The Ray cluster.")] = "auto",
    port: Annotated[int, Option(metavar="P", envvar="SHARDFIT_PORT", help="That of `shardfit up`.")] = DEFAULT_PORT,
) -> None:
    """Change the number of workers of `shardfit up --ray`, even during a job."""
    from shardfit_cli.launchers.ray import resize

    resize(ray, port, workers)


def datasplit(
    port: Annotated[int | None, port_option("8701")] = None,
    host: Host = None,
    state: State = None,
    allow: Allow = None,
    allow_write: AllowWrite = None,
    share_state: Annotated[
        bool, Option("--share-state", help="If another datasplit uses the state folder, use one inside it.")
    ] = False,
    tls_cert: Certificate = None,
    tls_key: CertificateKey = None,
) -> None:
    """Run the service that reads files and serves their rows."""
    from shardfit_datasplit.app import create_app
    from shardfit_service.server import serve

    listening = {"host": host, "port": port, "tls_cert": tls_cert, "tls_key": tls_key}
    places = {"state": state, "allow": allow or None, "allow_write": allow_write or None}
    serve(create_app, read_settings(DatasplitSettings, **listening, **places, share_state=share_state or None))


def aggregator(
    port: Annotated[int | None, port_option("8700")] = None,
    host: Host = None,
    state: State = None,
    datasplit: Annotated[
        list[str] | None,
        Option(metavar="URL", help="By default, http://127.0.0.1:8701. Repeatable. dns+URL is each address of a name."),
    ] = None,
    tls_cert: Certificate = None,
    tls_key: CertificateKey = None,
) -> None:
    """Run the service that users call, which owns jobs and models."""
    from shardfit_aggregator.app import create_app
    from shardfit_service.server import serve

    listening = {"host": host, "port": port, "tls_cert": tls_cert, "tls_key": tls_key}
    serve(create_app, read_settings(AggregatorSettings, **listening, state=state, datasplit=datasplit or None))


def worker(
    port: Annotated[int | None, port_option("any free port")] = None,
    host: Host = None,
    aggregator: Annotated[str | None, Option(metavar="URL", help="By default, http://127.0.0.1:8700.")] = None,
    advertise: Annotated[
        str | None, Option(metavar="URL", help="Where the other services reach it, if not at its own address.")
    ] = None,
    memory_bytes: Annotated[
        int | None, Option(metavar="N", help="Its budget for jobs, streams and models. By default, 3/4 of the memory.")
    ] = None,
    threads: Annotated[int | None, Option(metavar="N", help="By default, one for each core that it may use.")] = None,
    scratch: Annotated[
        Path | None, Option(metavar="DIR", help="For shards beyond the budget. By default, the temporary folder.")
    ] = None,
    tls_cert: Certificate = None,
    tls_key: CertificateKey = None,
) -> None:
    """Run a worker, which computes on all the cores of its machine."""
    from shardfit_service.server import serve
    from shardfit_worker.app import create_app

    listening = {"host": host, "port": port, "tls_cert": tls_cert, "tls_key": tls_key}
    resources = {"memory_bytes": memory_bytes, "scratch": scratch, "threads": threads}
    serve(
        create_app, read_settings(WorkerSettings, **listening, aggregator=aggregator, advertise=advertise, **resources)
    )
