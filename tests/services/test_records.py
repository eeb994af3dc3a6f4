import re

from shardfit.messages.codec import Message
from shardfit_service.storage.documents import Records


class Count(Message):
    value: int


def test_a_record_is_replaced_in_its_place_in_the_syntax_of_sqlite_3_34(tmp_path):
    records, statements = Records(tmp_path, "aggregator"), []
    records._database.set_trace_callback(statements.append)
    records.put([("counts", "a", Count(value=1)), ("counts", "b", Count(value=2)), ("others", "a", Count(value=3))])
    records.put([("counts", "a", Count(value=4))])
    assert records.all("counts", Count) == [Count(value=4), Count(value=2)]
    records.delete("counts", "a")
    assert records.all("counts", Count) + records.all("others", Count) == [Count(value=2), Count(value=3)]
    records.close()
    newer_syntax = r"ON CONFLICT\s+DO|RETURNING|DROP COLUMN|MATERIALIZED|->"
    assert statements
    assert not [statement for statement in statements if re.search(newer_syntax, statement, re.IGNORECASE)]
