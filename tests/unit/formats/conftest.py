import pytest

from tests.support.data import all_rows, plain, read_table


@pytest.fixture
def read(tmp_path):
    """The columns of a file that has this content."""

    def read(content, name="rows.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return plain(all_rows(read_table(tmp_path / name, **options)))

    return read
