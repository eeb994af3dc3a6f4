import gzip
import io
import re

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from shardfit.errors import InvalidInputError
from shardfit.formats.io import http
from shardfit.formats.io.sources import list_files
from tests.support.data import all_rows, plain, read_table
from tests.support.web import WebServer
from tests.unit.formats.readers.test_binary_formats import zipped

NUMBERS = np.random.default_rng(0).integers(10**9, size=30_000).tolist()
TEXT = ("n\n" + "".join(f"{number}\n" for number in NUMBERS)).encode()


@pytest.fixture
def web():
    with WebServer() as server:
        yield server


def numbers_at(source):
    return plain(all_rows(read_table(source)))["n"]


@pytest.mark.parametrize(("has_ranges", "has_length"), [(True, True), (False, True), (False, False)])
def test_http_needs_neither_ranges_nor_a_length(web, has_ranges, has_length):
    web.has_ranges = has_ranges
    web.has_length = has_length
    pq.write_table(pa.table({"n": NUMBERS}), parquet := io.BytesIO(), row_group_size=10_000)
    for content in (TEXT, gzip.compress(TEXT, 1), parquet.getvalue(), zipped({"a.csv": TEXT})):
        assert numbers_at(web.put("/rows?columns[]=*", content)) == NUMBERS
    assert numbers_at("zip://a.csv::" + web.put("/moved", "/rows?columns[]=*")) == NUMBERS


def test_a_text_of_several_parts_is_streamed(web):
    url = web.put("/rows.csv", b"n,note\n" + (b"1," + b"x" * 997 + b"\n") * 14_000)
    assert read_table(url).schema.rows == 14_000


@pytest.mark.parametrize("has_ranges", [True, False])
@pytest.mark.parametrize("faults", [[503], ["cut"], ["cut", 503, None], ["cut", "cut"]])
def test_a_passing_failure_is_retried(web, has_ranges, faults):
    web.has_ranges = has_ranges
    (file,) = list_files([web.put("/rows.csv", TEXT)])
    web.faults = list(faults)
    with file.open() as content:
        assert content.read() == TEXT
    assert not web.faults


def test_a_cut_is_noticed_without_a_stated_length(web):
    web.has_length = False
    (file,) = list_files([web.put("/rows.csv", TEXT)])
    web.faults = ["cut"]
    with file.open() as content:
        assert content.read() == TEXT


@pytest.mark.parametrize(
    ("faults", "cause"),
    [([404], "404 Not Found"), ([403], "403 Forbidden"), ([500] * 30, "500 Internal"), ([None] + ["cut"] * 30, "clos")],
)
def test_a_lasting_failure_is_named(web, faults, cause, monkeypatch):
    monkeypatch.setattr(http, "RETRY_SECONDS", 0.1)
    web.faults = list(faults)
    with pytest.raises(InvalidInputError, match=rf"^cannot read 'http://[^']*/rows.csv': .*{cause}"):
        read_table(web.put("/rows.csv", TEXT))


def test_a_loop_of_redirects_is_named(web):
    with pytest.raises(InvalidInputError, match="redirects"):
        read_table(web.put("/rows.csv", "/rows.csv"))


def test_two_versions_are_never_joined(web):
    (file,) = list_files([web.put("/rows.csv", TEXT)])
    web.faults = ["cut"]
    with file.open() as content:
        web.put("/rows.csv", TEXT.replace(b"1", b"2"))
        with pytest.raises(InvalidInputError, match="changed while it was being read"):
            content.read()


@pytest.mark.parametrize("has_etag", [True, False])
def test_a_change_at_the_same_size_is_noticed(web, has_etag):
    web.has_etag = has_etag
    (file,) = list_files([web.put("/rows.csv", b"n\n1\n")])
    assert file.is_unchanged()
    web.put("/rows.csv", b"n\n2\n")
    assert not file.is_unchanged()


class AccountFileSystem(MemoryFileSystem):
    """Like Azure's, it has an account in its URIs that is not in its paths."""

    protocol = "account"
    failure = None

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(re.sub(r"^account://(\w+)@[^/]+", r"/\1", path))

    def info(self, path, **options):
        if self.failure:
            raise OSError("Bad Request")
        return super().info(path, **options)

    def cat_file(self, path, start=None, end=None, **options):
        raise self.failure


@pytest.fixture
def container(tmp_path):
    fsspec.register_implementation("account", AccountFileSystem, clobber=True)
    fsspec.filesystem("memory").pipe({f"/{tmp_path.name}/days/day={day}/0.csv": b"n\n%d\n" % day for day in (1, 2)})
    return f"account://{tmp_path.name}@firm.example"


def test_a_uri_keeps_its_account(container):
    for path in ("", "/days", "/days/", "/days/*", "/*/day=?/*.csv"):
        assert [file.location for file in list_files([container + path])] == [
            f"{container}/days/day={day}/0.csv" for day in (1, 2)
        ]
    assert numbers_at(f"{container}/days/day=2/0.csv") == [2]


def test_an_expired_token_is_not_taken_for_a_change(container, monkeypatch):
    file = list_files([container])[0]
    monkeypatch.setattr(AccountFileSystem, "failure", PermissionError("The provided token has expired."))
    with pytest.raises(InvalidInputError, match=r"0.csv': The provided token has expired"):
        file.is_unchanged()
