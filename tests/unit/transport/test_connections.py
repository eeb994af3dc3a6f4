"""The three connections send the same requests and raise the same errors."""

import asyncio
import json
import select
import socket
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from shardfit.errors import ConflictError, ForbiddenError, InvalidInputError, UnavailableError
from shardfit.messages.codec import JSON, Message
from shardfit.transport.address import DEFAULT_URL, configured_url, resolve_token, resolve_url
from shardfit.transport.connection import AsyncConnection, Connection, connect_quickest
from shardfit.transport.endpoint import PROBLEM, Encoded
from shardfit.transport.keepalive import KeepAliveClient
from tests.support.relay import clear_proxies


class Note(Message):
    text: str


OK = b"HTTP/1.1 200 OK\r\n"
RAW_ANSWERS = {
    "/chunked": OK + b'Transfer-Encoding: chunked\r\n\r\na;x=y\r\n{"text":"h\r\n3\r\no"}\r\n0\r\nA: b\r\n\r\n',
    "/interim": b"HTTP/1.1 100 Continue\r\n\r\n" + OK + b'content-length: 13\r\n\r\n{"text":"ho"}',
    "/short-body": OK + b"Content-Length: 13\r\n\r\n{",
    "/short-chunks": OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\n{\r\n",
    "/short-head": OK + b"Content-Le",
    "/silent": b"",
    "/not-http": b"SSH-2.0\r\n",
}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        if self.path == "/too-large":
            return self.answer(413, "text/html", "<p>")
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path == "/conflict":
            problem = {"type": "conflict", "title": "Conflict", "status": 409, "detail": "too late", "wanted": [2]}
            self.answer(409, PROBLEM, json.dumps(problem))
        elif self.path in RAW_ANSWERS:
            self.wfile.write(RAW_ANSWERS[self.path])
        elif self.path == "/proxy":
            self.answer(502, "text/html", "<p>")
        else:
            seen = [self.path, *(self.headers[name] for name in ("Authorization", "Accept", "Content-Type")), body]
            self.answer(200, JSON, json.dumps({"text": " ".join(seen)}))

    def answer(self, status, media_type, body):
        self.send_response(status)
        self.send_header("Content-Type", media_type)
        self.end_headers()
        self.wfile.write(body.encode())


@pytest.fixture(scope="module")
def url():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def post_blocking(url, path, token="sesame"):
    with closing(Connection(url, token)) as connection:
        return connection.call(Note, "POST", path, Note(text="hi"))


def post_keepalive(url, path, token="sesame"):
    with closing(KeepAliveClient(url, token, JSON, timeout=10)) as connection:
        return connection.call(Note, "POST", path, Note(text="hi"))


def post_async(url, path, token="sesame"):
    async def post():
        connection = AsyncConnection(url, token)
        try:
            return await connection.call(Note, "POST", path, Note(text="hi"))
        finally:
            await connection.close()

    return asyncio.run(post())


each_connection = pytest.mark.parametrize("post", [post_blocking, post_keepalive, post_async])


@each_connection
def test_a_request_has_the_urls_prefix_the_token_and_the_message(post, url):
    assert post(f"{url}/prefix/", "/echo").text == f'/prefix/echo Bearer sesame {JSON} {JSON} {{"text":"hi"}}'


@each_connection
def test_a_problem_document_becomes_its_error(post, url):
    with pytest.raises(ConflictError, match=r"^too late$") as raised:
        post(url, "/conflict")
    assert raised.value.wanted == [2]


@each_connection
def test_another_servers_error_means_that_the_service_is_away(post, url):
    with pytest.raises(UnavailableError, match=f"^{url}/proxy answered 502 Bad Gateway, not as shardfit does$"):
        post(url, "/proxy")


@each_connection
@pytest.mark.parametrize("path", ["/chunked", "/interim"])
def test_an_answer_may_come_as_a_proxy_sends_it(post, url, path):
    assert post(url, path).text == "ho"


@each_connection
@pytest.mark.parametrize("path", ["/short-body", "/short-chunks", "/short-head", "/silent", "/not-http"])
def test_a_broken_answer_means_that_the_service_is_away(post, url, path):
    with pytest.raises(UnavailableError, match=f"^no answer from {url}: "):
        post(url, path)


@each_connection
def test_a_refused_connection_names_the_url(post):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{not_listening.getsockname()[1]}"
        with pytest.raises(UnavailableError, match=f"^no answer from {url}: "):
            post(url, "/echo")


@each_connection
def test_a_malformed_url_or_token_is_refused(post, url):
    with pytest.raises(InvalidInputError, match="is not a URL"):
        post(url.removeprefix("http://"), "/echo")
    with pytest.raises(InvalidInputError, match="printable ASCII"):
        post(url, "/echo", token="sesame\n")


@pytest.mark.parametrize("connect", [Connection, lambda url, token: KeepAliveClient(url, token, JSON, 10)])
def test_a_refusal_is_heard_although_the_body_was_not_read(connect, url):
    with closing(connect(url, None)) as connection, pytest.raises(ForbiddenError, match="answered 413"):
        connection.request("POST", "/too-large", Encoded(bytes(32 << 20)))


def test_a_connection_that_the_server_closed_while_idle_is_not_used_again(url):
    with closing(KeepAliveClient(url, None, JSON, timeout=10)) as client:
        for _ in range(2):  # this answer seems to keep the connection alive, but the server then closes it
            assert client.call(Note, "POST", "/interim", Note(text="hi")).text == "ho"
            (idle,) = client._idle
            assert select.select([idle._socket], [], [], 60)[0]


@pytest.mark.parametrize(
    ("url", "variable", "kind"),
    [
        ("http://cluster", None, KeepAliveClient),
        ("http://cluster", "HTTP_PROXY", Connection),
        ("https://cluster", "https_proxy", Connection),
        ("https://cluster", "ALL_PROXY", Connection),
        ("http://localhost", "HTTP_PROXY", KeepAliveClient),
        ("http://me:secret@localhost", None, Connection),
    ],
)
def test_httpx_is_chosen_for_what_only_it_handles(monkeypatch, url, variable, kind):
    clear_proxies(monkeypatch)
    if variable:
        monkeypatch.setenv(variable, "http://127.0.0.1:1")
    with closing(connect_quickest(url, None, JSON)) as connection:  # which sends nothing
        assert type(connection) is kind


def test_an_argument_comes_before_the_environment_and_that_before_the_default(monkeypatch):
    monkeypatch.setenv("SHARDFIT_URL", "")
    assert configured_url(None) is None
    assert resolve_url(None) == DEFAULT_URL
    monkeypatch.setenv("SHARDFIT_URL", "http://set")
    monkeypatch.setenv("SHARDFIT_TOKEN", "set")
    assert (resolve_url(None), resolve_token(None)) == ("http://set", "set")
    assert (resolve_url("http://given"), resolve_token("given")) == ("http://given", "given")
