"""Clients of Vowpal Wabbit's daemon protocol."""

import socket
from concurrent.futures import ThreadPoolExecutor


def connect(port, host="127.0.0.1"):
    return socket.create_connection((host, port), timeout=120)  # which only keeps a broken run from hanging


def read_to_end(connection):
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def netcat(port, text, host="127.0.0.1"):
    """Write the text while reading, shut the connection's sending side, and return all that comes back."""
    with connect(port, host) as connection, ThreadPoolExecutor(1) as pool:
        answers = pool.submit(read_to_end, connection)
        connection.sendall(text)
        connection.shutdown(socket.SHUT_WR)
        return answers.result()


def ask(connection, line):
    """Send one line, and wait for its answer."""
    connection.sendall(line + b"\n")
    with connection.makefile("rb", buffering=0) as answers:
        return answers.readline()


def is_free(port):
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True
