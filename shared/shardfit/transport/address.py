"""Find and check a cluster's URL and token. On the client's side, only this module reads them from the environment."""

import ipaddress
import os
from functools import lru_cache

import httpx

from shardfit.errors import InvalidInputError, quoted

DEFAULT_PORT = 8700
DEFAULT_URL = f"http://127.0.0.1:{DEFAULT_PORT}"


def configured_url(given: str | None) -> str | None:
    """Return the URL given, or else SHARDFIT_URL, or None if the user has named no cluster."""
    return given or os.environ.get("SHARDFIT_URL") or None


def resolve_url(given: str | None) -> str:
    """Return the URL given, or else SHARDFIT_URL, or else the default."""
    return configured_url(given) or DEFAULT_URL


def resolve_token(given: str | None = None) -> str | None:
    """Return the token given, or else SHARDFIT_TOKEN."""
    return given or os.environ.get("SHARDFIT_TOKEN")


def parse_url(url: str) -> httpx.URL:
    """Parse a service's URL, and refuse any but HTTP or HTTPS with a host."""
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise InvalidInputError(f"{quoted(url)} is not a URL: write it like http://127.0.0.1:8700")
    return parsed


def check_token(token: str | None) -> None:
    """Refuse a token that cannot go in a header."""
    if token and not (token.isascii() and token.isprintable() and token == token.strip()):
        raise InvalidInputError("SHARDFIT_TOKEN: use printable ASCII, with no space at either end")


@lru_cache(16)  # a service without a token asks at every request
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
