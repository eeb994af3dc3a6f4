"""A stream's rules, in this process."""

import codecs

import orjson
import pytest

from shardfit.errors import ConflictError, InvalidInputError, LostError
from shardfit.learners.registry import load_model
from shardfit.learners.scorer import Scorer
from shardfit.messages.streams import KEPT_ANSWERS, Answers
from shardfit.streams.dedup import BatchId, DedupLog, Receipt, SavedDedupLog
from tests.support.data import customers_for, fit
from tests.unit.learners.linear.oracle import batch_of, open_host, random_lines


def rows(*records, **options):
    return batch_of(orjson.dumps({"rows": records}), "json", **options)


@pytest.mark.parametrize(
    "settings", [{"l1": 1e-3, "l2": 1e-3}, {"solver": "ftrl", "interactions": "::"}, {"classes": 3}]
)
def test_neither_batches_nor_a_snapshot_halfway_change_a_prediction(settings):
    lines = random_lines(300, 0, [1, 2, 3])
    expected, host = open_host(**settings).answer(batch_of(lines)).predictions, open_host(**settings)
    first = [host.answer(batch_of([line])).predictions[0] for line in lines[:150]]
    resumed = open_host(load_model(host.model().to_bytes()))
    for other in (host, resumed):
        assert first + other.answer(batch_of(lines[150:])).predictions == expected


def test_predicting_alone_learns_nothing_and_is_what_the_snapshot_predicts():
    host = open_host(interactions="ab")
    host.answer(batch_of(random_lines(200, 0)))
    before = host.model().to_bytes()
    records = [{"label": 90, "a^x1": 2, "b^k1": "red", "3": -1.5, "none": None, "base": 0.25}]
    (from_line,) = host.answer(batch_of(["90 1 0.25 |a x1:2 |b k1:red | 3:-1.5"], learn=False)).predictions
    assert host.answer(rows(*records, learn=False)).predictions == [from_line]
    assert Scorer(host.model()).score_records(records)[0][0].prediction == pytest.approx(from_line)
    assert host.model().to_bytes() == before


def test_rows_are_learned_as_the_lines_that_spell_them():
    lines, records = open_host(), open_host()
    answers = lines.answer(batch_of(["1 2 'first |f a:2 | é:red on", "0 | é:blue"]))
    first = {"label": 1, "weight": 2, "tag": "first", "f^a": 2, "é": "red", "on": True, "off": False}
    assert records.answer(rows(first, {"label": 0, "é": "blue"})) == answers
    assert records.model().to_bytes() == lines.model().to_bytes()


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("1 | a:1x", "the value '1x' is not a number"),
        ("1 | a:inf", "a feature is inf"),
        ("1 -2 | a", "cannot be negative"),
        ("1 1 inf | a", "'base' is inf"),
        ("2 | a", "holds '2', which the model does not know"),
        ("age,city", r"has no \|"),
        ("1 3:1 7:1", r"has no \|"),
    ],
)
def test_a_faulty_line_keeps_out_its_batch_or_on_request_only_the_rest(line, complaint):
    host, clean = open_host(loss="logistic"), open_host(loss="logistic")
    text = codecs.BOM_UTF8 + f"1 | a\r\n\r\n0 | b\r{line}\n1 | c:\n".encode()
    with pytest.raises(InvalidInputError, match=f"^line 4: .*{complaint}"):
        host.answer(batch_of(text.removesuffix(b":\n")))
    assert host.model().to_bytes() == clean.model().to_bytes()
    answers = host.answer(batch_of(text, partial=True))
    assert (answers.refusal.line, answers.predictions) == (4, clean.answer(batch_of(["1 | a", "0 | b"])).predictions)
    assert host.model().to_bytes() == clean.model().to_bytes()


def test_a_stream_with_columns_takes_rows_and_gives_a_model_of_a_table():
    host = open_host(columns={"zip": "categorical", "note": "text"}, label="y", classes=["spam", "ham", "eggs"])
    records = [{"zip": 7, "note": "Buy NOW", "y": "spam"}, {"zip": "007", "y": "ham"}, {"note": "hello", "y": "eggs"}]
    assert host.answer(rows(*records * 9)).predictions[-3:] == ["spam", "ham", "eggs"]
    assert Scorer(host.model()).score_records([{"zip": None, "note": "now, buy!"}])[0][0].prediction == "spam"
    zips = rows({"zip": 7, "label": 1}, {"zip": "7"}, {"zip": 7.0}, {"zip": "007"})
    _, same, as_float, other = open_host(columns={"zip": "categorical"}).answer(zips).predictions
    assert same == as_float > other
    with pytest.raises(InvalidInputError, match="row 2: it has none of the stream's columns"):
        host.answer(rows(records[0], {"postcode": 7}))
    with pytest.raises(InvalidInputError, match="takes rows"):
        host.answer(batch_of(["1 | a"]))


def test_a_stream_goes_on_from_a_trained_model():
    table = customers_for("spend", 100, finite=True)
    model, _ = fit(table, learner="linear", solver="ftrl")
    record = {"age": 30, "income": None, "city": "city 3", "noise": 0}
    assert open_host(model).answer(rows(record)).predictions == pytest.approx(
        [Scorer(model).score_records([record])[0][0].prediction]
    )
    with pytest.raises(InvalidInputError, match="bits=20: the model to go on from has 18"):
        open_host(model, bits=20)
    with pytest.raises(InvalidInputError, match="cannot go on"):
        open_host(fit(table, learner="linear")[0])
    with pytest.raises(InvalidInputError, match="cannot learn from a stream"):
        open_host(fit(table, n_estimators=1)[0])


def test_the_ledger_knows_a_retry_for_as_long_as_it_can_and_then_says_so():
    ledger, answers = DedupLog(SavedDedupLog()), Answers(predictions=[0.5], tags=[None], losses=[0.25], weights=[2])
    tickets = [BatchId(sender="s", sequence=number, checksum=number) for number in range(KEPT_ANSWERS + 3)]
    for ticket in tickets[:-2]:
        ledger.add(Receipt(ticket=ticket, answers=answers))
    ledger = DedupLog(ledger.save())
    assert (ledger.examples, ledger.average_loss, ledger.earlier_answers(tickets[1])) == (17, 0.25, answers)
    assert (ledger.earlier_answers(tickets[-2]), ledger.is_early(tickets[-2]), ledger.is_early(tickets[-1])) == (
        None,
        False,
        True,
    )
    with pytest.raises(LostError, match="was learned"):
        ledger.earlier_answers(tickets[0])
    with pytest.raises(ConflictError, match="another batch"):
        ledger.earlier_answers(BatchId(sender="s", sequence=1, checksum=0))
