"""The routes under `/v1/daemons`. A daemon is no field of its stream, since earlier clients refuse unknown fields."""

from fastapi import Response

from shardfit.messages.common import Page
from shardfit.messages.streams import DaemonInfo, DaemonSettings
from shardfit_aggregator.streams.routes import AllStreams
from shardfit_service.http.routing import Paging, make_router

router = make_router("/v1/daemons", "streams")


@router.put("/{stream}")
async def start_daemon(streams: AllStreams, stream: str, settings: DaemonSettings) -> DaemonInfo:
    """Have a stream answer on a TCP port as `vw --daemon` does, or change how. That port asks for no token."""
    return await streams.start_daemon(stream, settings)


@router.get("", response_model=Page[DaemonInfo])
async def list_daemons(streams: AllStreams, paging: Paging) -> Response:
    """List the streams' TCP ports, newest first."""
    return await paging.respond(streams.daemons.names(), streams.daemons.describe)


@router.get("/{stream}")
async def get_daemon(streams: AllStreams, stream: str) -> DaemonInfo:
    return streams.daemons.describe(stream)


@router.delete("/{stream}", status_code=204)
async def stop_daemon(streams: AllStreams, stream: str) -> None:
    """Close a stream's TCP port, and disconnect its clients. The stream stays."""
    await streams.stop_daemon(stream)
