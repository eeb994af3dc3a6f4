"""The routes under `/v1/streams`."""

import asyncio
import re
import zlib
from typing import Annotated, Self

from fastapi import Path, Query, Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import Field, model_validator

from shardfit.compute.arrays import require
from shardfit.messages.codec import ARROW, JSON, TypedMessage, encode
from shardfit.messages.common import Page
from shardfit.messages.limits import MAX_MESSAGE_BYTES
from shardfit.messages.models import ModelInfo
from shardfit.messages.stores import NAME_PATTERN
from shardfit.messages.streams import Answers, Batch, Form, StreamInfo, StreamSettings
from shardfit.streams.dedup import BatchId
from shardfit_aggregator.models.registry import Models
from shardfit_aggregator.streams.service import Streams
from shardfit_aggregator.streams.stream import LiveStream
from shardfit_service.http.routing import (
    ARROW_CONTENT,
    FILE_CONTENT,
    TEXT_CONTENT,
    Paging,
    from_state,
    make_router,
    media_type_of,
    read_body,
)

router = make_router("/v1/streams", "streams")

AllStreams = Annotated[Streams, from_state("streams")]

_FORMS: dict[str, Form] = {JSON: "json", ARROW: "arrow", "text/plain": "vw"}
_ROWS = {JSON: {"schema": {"$ref": "#/components/schemas/ExampleRows"}}}
_EXAMPLES = {"requestBody": {"required": True, "content": _ROWS | FILE_CONTENT["content"] | ARROW_CONTENT["content"]}}


class BatchQuery(TypedMessage):
    learn: bool = True
    """False only predicts."""
    sender: str | None = Field(None, pattern=NAME_PATTERN)
    sequence: int | None = Field(None, ge=0, le=2**53)
    """A sender's batches are learned in this order, from 0, and each of them once."""
    partial: bool = False
    """Whether a faulty line keeps out only itself and the later ones, and not its whole batch."""

    @model_validator(mode="after")
    def _check_numbering(self) -> Self:
        require((self.sender is None) == (self.sequence is None), "give both sender and sequence, or neither")
        return self


@router.post("/{name}/examples", response_model=Answers, responses={200: TEXT_CONTENT}, openapi_extra=_EXAMPLES)
async def send_examples(
    request: Request, streams: AllStreams, name: str, query: Annotated[BatchQuery, Query()]
) -> Response:
    """Predict and then learn each row, or each of Vowpal Wabbit's lines in a file. After an error, none was learned."""
    stream = streams.find(name)
    body = await read_body(request, MAX_MESSAGE_BYTES)
    form = _form_of(media_type_of(request), body)
    batch = Batch(form=form, content=body, learn=query.learn, partial=query.partial)
    batch_id = None
    if query.learn and query.sender and query.sequence is not None:
        checksum = await asyncio.to_thread(zlib.crc32, body)
        batch_id = BatchId(sender=query.sender, sequence=query.sequence, checksum=checksum)
    answers = await stream.send(batch, batch_id)
    if request.headers.get("accept", "").startswith("text/plain") and not answers.refusal:
        return PlainTextResponse(answers.as_lines())
    return Response(encode(answers), media_type=JSON)


@router.put("/{name}", responses={201: {"model": StreamInfo, "description": "It is new"}})
async def create_stream(
    response: Response, streams: AllStreams, name: Annotated[str, Path(pattern=NAME_PATTERN)], settings: StreamSettings
) -> StreamInfo:
    """Create a stream. Every sender may call this; settings that differ from an existing stream's are refused."""
    info, is_new = await streams.create(name, settings)
    response.status_code = 201 if is_new else 200
    return info


@router.get("", response_model=Page[StreamInfo])
async def list_streams(streams: AllStreams, paging: Paging) -> Response:
    """List the streams, newest first."""
    return await paging.respond(streams.all(), LiveStream.describe)


@router.get("/{name}")
async def get_stream(streams: AllStreams, name: str) -> StreamInfo:
    return streams.find(name).describe()


@router.post("/{name}/snapshot", status_code=201)
async def snapshot_stream(streams: AllStreams, models: Annotated[Models, from_state("models")], name: str) -> ModelInfo:
    """Make an ordinary model of every example that has been acknowledged. The stream continues."""
    return await models.add(await streams.find(name).snapshot())


@router.delete("/{name}", status_code=204)
async def delete_stream(streams: AllStreams, name: str) -> None:
    """Delete a stream, and stop its daemon. The models made from it stay."""
    await streams.delete(name)


def _form_of(media_type: str, body: bytes) -> Form:
    """Return the batch's format. An unknown media type, such as curl's default, leaves it to the first character."""
    if media_type in _FORMS:
        return _FORMS[media_type]
    return "json" if re.match(rb"(?:\xef\xbb\xbf)?\s*[{\[]", body) else "vw"
