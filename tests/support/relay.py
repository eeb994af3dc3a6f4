"""An HTTP proxy in front of a test's cluster, which notes the requests that pass and can lose one."""

import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


def clear_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


class Relay(ThreadingHTTPServer):
    """Passes every request to the service of an httpx client, whatever host the request names."""

    def __init__(self, http):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.http = http
        self.seen = []  # each request's target, and the bytes of its body
        self.losses = []  # what to lose of the next pushes: "request" or "reply"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01]).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def count_pushed_bytes(self):
        return sum(size for target, size in self.seen if "/push" in target)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.path, len(body)))
        loss = self.server.losses.pop(0) if self.server.losses and "/push" in self.path else None
        self.close_connection = bool(loss)
        if loss == "request":
            return
        headers = {name: self.headers[name] for name in ("Accept", "Content-Type") if name in self.headers}
        reply = self.server.http.request(self.command, urlsplit(self.path).path, content=body, headers=headers)
        if loss == "reply":
            return
        self.send_response_only(reply.status_code)
        self.send_header("Content-Type", reply.headers.get("content-type", "text/plain"))
        self.send_header("Content-Length", len(reply.content))
        self.end_headers()
        self.wfile.write(reply.content)

    do_GET = do_PUT = do_POST = do_PATCH = do_DELETE = relay
