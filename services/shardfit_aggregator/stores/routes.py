"""The routes under `/v1/stores`."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import Path, Request, Response

from shardfit.messages.codec import JSON, encode
from shardfit.messages.common import Page
from shardfit.messages.stores import (
    NAME_PATTERN,
    Acknowledgement,
    BarrierReply,
    BarrierRequest,
    BroadcastRequest,
    InitRequest,
    Optimizer,
    OptimizerChanges,
    Pulled,
    PullRequest,
    PushPullRequest,
    PushRequest,
    StoreInfo,
    StoreSettings,
    StoreSummary,
)
from shardfit_aggregator.stores.service import Stores
from shardfit_aggregator.stores.store import UserStore
from shardfit_service.http.routing import (
    ARROW_CONTENT,
    FILE_CONTENT,
    Paging,
    from_state,
    make_router,
    read_body,
    respond,
)

rounds = make_router("/v1/stores", "stores")  # for ShortcutMiddleware
router = make_router("/v1/stores", "stores")

AllStores = Annotated[Stores, from_state("stores")]
NewName = Annotated[str, Path(pattern=NAME_PATTERN)]

_SNAPSHOT_TO_VALUES = 4  # a snapshot also holds an optimizer's state, and any round that has begun
_PUSHES: dict[str, Any] = {"openapi_extra": {"requestBody": ARROW_CONTENT}}
_PULLS: dict[str, Any] = _PUSHES | {
    "response_model": Pulled,
    "responses": {200: ARROW_CONTENT, 202: {"model": Pulled, "description": "Not yet: ask again", **ARROW_CONTENT}},
}


def _responder(request: Request) -> Callable[[Pulled, bool], Response]:
    """Return a function that encodes pulled values, with status 202 if they are not ready."""
    return lambda pulled, ready: respond(request, pulled, 200 if ready else 202)


def _find_store(request: Request, name: str) -> UserStore:
    stores: Stores = request.app.state.stores
    return stores.find(name)


@rounds.post("/{name}/pushpull", **_PULLS)
async def pushpull_values(request: Request, name: str, push: PushPullRequest) -> Response:
    """Push, then pull the version that follows. Repeating it is harmless."""
    return await _find_store(request, name).pushpull(push, _responder(request))


@rounds.post("/{name}/push", response_model=Acknowledgement, **_PUSHES)
async def push_values(request: Request, name: str, push: PushRequest) -> Response:
    """Push values. The answer comes once the push is counted, without waiting for the other parts."""
    return Response(encode(await _find_store(request, name).put(push)), media_type=JSON)


@rounds.post("/{name}/pull", **_PULLS)
async def pull_values(request: Request, name: str, pull: PullRequest) -> Response:
    return await _find_store(request, name).pull(pull, _responder(request))


@router.post("/{name}/init", **_PUSHES)
async def init_values(stores: AllStores, name: str, init: InitRequest) -> Acknowledgement:
    """Give keys their first values. Every rank may give a key the same one."""
    return await stores.find(name).put(init)


@router.post("/{name}/broadcast", **_PULLS)
async def broadcast_values(request: Request, stores: AllStores, name: str, broadcast: BroadcastRequest) -> Response:
    return await stores.find(name).broadcast(broadcast, _responder(request))


@router.post("/{name}/barrier", responses={202: {"model": BarrierReply, "description": "Not yet: ask again"}})
async def await_barrier(response: Response, stores: AllStores, name: str, arrival: BarrierRequest) -> BarrierReply:
    reply = await stores.find(name).barrier(arrival)
    response.status_code = 200 if reply.version > arrival.version else 202
    return reply


@router.put("/{name}")
async def create_store(stores: AllStores, name: NewName, settings: StoreSettings) -> StoreInfo:
    """Create a store. Every rank may call this, with the same settings."""
    return await (await stores.create(name, settings)).describe()


@router.get("", response_model=Page[StoreSummary])
async def list_stores(stores: AllStores, paging: Paging) -> Response:
    """List the stores, newest first."""
    return await paging.respond(stores.all(), UserStore.summarize)


@router.get("/{name}")
async def get_store(stores: AllStores, name: str) -> StoreInfo:
    return await stores.find(name).describe()


@router.delete("/{name}", status_code=204)
async def delete_store(stores: AllStores, name: str) -> None:
    await stores.delete(name)


@router.get("/{name}/optimizer", response_model_exclude_none=True)
async def get_optimizer(stores: AllStores, name: str) -> Optimizer:
    return stores.find(name).store.find_optimizer()


@router.put("/{name}/optimizer", response_model_exclude_none=True)
async def set_optimizer(stores: AllStores, name: str, optimizer: Optimizer) -> Optimizer:
    """Set a store's optimizer. The optimizer's state is kept unless its name changes."""
    await stores.find(name).change(optimizer)
    return optimizer


@router.patch("/{name}/optimizer", response_model_exclude_none=True)
async def change_optimizer(stores: AllStores, name: str, changes: OptimizerChanges) -> Optimizer:
    """Change some of the optimizer's settings. The others stay as they are."""
    await stores.find(name).change(changes)
    return stores.find(name).store.find_optimizer()


@router.delete("/{name}/optimizer", status_code=204)
async def remove_optimizer(stores: AllStores, name: str) -> None:
    await stores.find(name).change(None)


@router.get("/{name}/snapshot", response_class=Response, responses={200: FILE_CONTENT})
async def download_snapshot(stores: AllStores, name: str) -> Response:
    return Response(await stores.find(name).snapshot(), media_type="application/octet-stream")


@router.put("/{name}/snapshot", openapi_extra={"requestBody": FILE_CONTENT})
async def restore_snapshot(request: Request, stores: AllStores, name: NewName) -> StoreInfo:
    """Replace all that a store holds with a snapshot, creating the store if need be."""
    content = await read_body(request, _SNAPSHOT_TO_VALUES * stores.max_bytes)
    return await (await stores.restore(name, content)).describe()
