"""Opens listening sockets, and writes their URLs."""

import os
import socket

from shardfit.errors import InvalidInputError


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise InvalidInputError(f"cannot listen on {host} port {port}: {reason}") from None


def http_url(host: str, port: int, tls: bool = False) -> str:
    return ("https" if tls else "http") + (f"://[{host}]:{port}" if ":" in host else f"://{host}:{port}")
