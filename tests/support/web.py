"""A web server on loopback, with the faults that real ones have."""

import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class WebServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}  # by path: the content, or the path to redirect to
        self.has_ranges = False
        self.has_length = True
        self.has_etag = True
        self.faults = []  # for the next requests in turn: None, a status, or "cut"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def put(self, path, content):
        self.files[path] = content
        return self.url + path


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        content = server.files.get(self.path)
        fault = server.faults.pop(0) if server.faults else None
        if content is None or isinstance(fault, int):
            return self.send_error(fault or 404)
        if isinstance(content, str):
            return self.answer(302, {"Location": content}, b"")
        headers = {"ETag": f'"{hash(content)}"'} if server.has_etag else {}
        asked = server.has_ranges and re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        if asked:
            headers["Content-Range"] = f"bytes {asked[1]}-{len(content) - 1}/{len(content)}"
            content = content[int(asked[1]) :]
        if server.has_length:
            headers["Content-Length"] = len(content)
        return self.answer(206 if asked else 200, headers, content[: len(content) // 2] if fault else content)

    def answer(self, status, headers, body):
        with suppress(ConnectionError):  # a reader leaves once it has seen enough
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass
