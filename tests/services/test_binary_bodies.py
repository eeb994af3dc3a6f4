"""Binary bodies go from the socket straight into one buffer, and the shortcut answers as any route would."""

import socket
from contextlib import asynccontextmanager, closing
from http.client import HTTPResponse

import httpx
import numpy as np
import pytest
from fastapi import Request, Response

from shardfit.errors import ConflictError
from shardfit.messages.codec import ARROW, JSON, PACKED, decode, encode
from shardfit.messages.rows import NumberColumn
from shardfit.transport.keepalive import KeepAliveClient
from shardfit_service.app import make_app
from shardfit_service.http.routing import MAX_BULK_BYTES, make_router, respond
from shardfit_service.settings import ServiceSettings
from tests.support.cluster import ServiceThread, free_port, wait_for

LARGE = NumberColumn(values=np.arange(1_000_001.0))
BODY = bytes(encode(LARGE, PACKED))


class BulkyColumn(NumberColumn):
    is_bulky = True


async def echo(request: Request, name: str, column: BulkyColumn) -> Response:
    if name == "refused":
        raise ConflictError("not now", wanted=[3])
    assert name != "broken"
    return respond(request, column)


def serve(**settings):
    @asynccontextmanager
    async def lifespan(app):
        yield

    internal, public = make_router("/internal", "internal"), make_router("/v1", "public")
    internal.post("/{name}")(echo)
    public.post("/{name}", name="public_echo")(echo)
    port = free_port()
    service = ServiceThread(
        lambda settings: make_app("echo", settings, lifespan, [public], shortcuts=[internal]),
        ServiceSettings(port=port, token="sesame", **settings),
    )
    yield port
    service.terminate()
    service.wait()


@pytest.fixture(scope="module")
def port():
    yield from serve()


@pytest.fixture
def impatient_port():
    yield from serve(stall_seconds=0.5)


@pytest.fixture
def http(port):
    headers = {"Authorization": "Bearer sesame", "Content-Type": PACKED, "Accept": PACKED}
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, trust_env=False, timeout=60) as client:
        yield client


def connect(port):
    return socket.create_connection(("127.0.0.1", port), 60)


def head(length=None, more=""):
    headers = f"Authorization: Bearer sesame\r\nContent-Type: {PACKED}\r\nAccept: {PACKED}\r\n{more}"
    return f"POST /internal/a HTTP/1.1\r\nHost: a\r\n{headers}Content-Length: {length or len(BODY)}\r\n\r\n".encode()


def answer(connection):
    with closing(HTTPResponse(connection)) as response:
        response.begin()
        return response.status, response.read()


@pytest.mark.parametrize("media_type", [JSON, ARROW, PACKED])
def test_bodies_of_any_size_follow_one_another_on_a_connection(port, media_type):
    with closing(KeepAliveClient(f"http://127.0.0.1:{port}", "sesame", media_type, timeout=60)) as client:
        for size in (0, 1_000_001, 3, 10_000, 40_000, 300_000, 5):
            column = NumberColumn(values=LARGE.values[:size])
            assert np.array_equal(client.call(NumberColumn, "POST", "/internal/a", column).values, column.values)
        assert len(client._idle) == 1


def test_a_request_may_follow_a_body_before_its_answer(port):
    small = bytes(encode(NumberColumn(values=np.ones(1)), PACKED))
    with connect(port) as connection, connection.makefile("rb") as answers:
        connection.sendall(head() + BODY + head(len(small), "Connection: close\r\n") + small)
        both = answers.read()
    assert BODY + b"HTTP/1.1 200" in both
    assert both.endswith(small)


def test_a_body_may_come_in_chunks_or_wait_to_be_asked_for(port, http):
    assert http.post("/internal/a", content=iter([BODY[:100], BODY[100:]])).content == BODY
    with connect(port) as connection:
        connection.sendall(head(more="Expect: 100-continue\r\n"))
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        connection.sendall(BODY)
        assert answer(connection) == (200, BODY)


def test_a_body_that_stalls_is_refused_and_its_connection_closed(impatient_port):
    with connect(impatient_port) as connection:
        connection.sendall(head() + BODY[:1_000_000])
        assert answer(connection)[0] == 408
        assert connection.recv(1) == b""


def test_a_body_over_the_limit_is_refused_before_it_comes(port):
    with connect(port) as connection:
        connection.sendall(head(MAX_BULK_BYTES + 1))
        assert answer(connection)[0] == 413


def test_a_sender_that_hangs_up_ends_its_request(port, http):
    with connect(port) as connection:
        connection.sendall(head() + BODY[:-1])
    wait_for(lambda: 'operation="echo",status="400"' in http.get("/metrics").text, "the request to end")


def test_the_shortcut_needs_the_token_and_answers_errors_as_problems(http):
    assert http.post("/internal/a", content=BODY, headers={"Authorization": "Bearer sesam"}).status_code == 401
    assert http.get("/internal/a").status_code == 405
    assert "packed form" in http.post("/internal/a", content=BODY[:-8]).json()["detail"]
    assert http.post("/internal/refused", content=BODY).json()["wanted"] == [3]
    assert http.post("/internal/broken", content=BODY).json()["status"] == 500


def test_public_routes_do_not_speak_the_packed_form(http):
    assert "not valid JSON" in http.post("/v1/a", content=BODY).json()["detail"]
    response = http.post("/v1/a", content=bytes(encode(LARGE, ARROW)), headers={"Content-Type": ARROW})
    assert np.array_equal(decode(NumberColumn, response.content, JSON).values, LARGE.values)
