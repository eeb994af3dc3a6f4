import pytest

from shardfit.errors import ConflictError, InvalidInputError, NotFoundError
from shardfit.store.rounds import Push, VersionedStore


@pytest.fixture
def store():
    store = VersionedStore(3, lambda key, value, pushed: value + "".join(pushed))
    store.init("w", ">")
    store.init("v", ">")
    return store


def push(store, parts, text, version=0):
    store.push([Push("w", version, frozenset(parts), text)])
    for update in store.take_due():
        store.publish(update.key, update.compute())


def test_a_key_advances_once_every_part_is_counted_and_sums_in_part_order(store):
    push(store, [1], "b")
    assert (store.pull("w"), store.version("w"), store.wanted("w")) == (">", 0, {0, 2})
    push(store, [0, 2], "a")
    assert (store.pull("w"), store.version("w"), store.wanted("w")) == (">ab", 1, {0, 1, 2})


def test_repeated_and_late_pushes_change_nothing(store):
    push(store, [0, 1], "a")
    push(store, [0, 1], "again")
    push(store, [2], "c")
    push(store, [2], "late")
    assert (store.pull("w"), store.wanted("w")) == (">ac", {0, 1, 2})


def test_an_overlap_is_refused_with_the_parts_still_wanted(store):
    push(store, [0], "a")
    with pytest.raises(ConflictError, match="already counted part 0") as refusal:
        push(store, [0, 1], "ab")
    assert refusal.value.wanted == [1, 2]


@pytest.mark.parametrize(
    ("bad", "error"),
    [
        (Push("v", 1, frozenset([0]), ""), ConflictError),
        (Push("v", 0, frozenset([3]), ""), InvalidInputError),
        (Push("v", 0, frozenset(), ""), InvalidInputError),
        (Push("u", 0, frozenset([0]), ""), NotFoundError),
    ],
)
def test_a_refused_call_changes_no_key(store, bad, error):
    with pytest.raises(error):
        store.push([Push("w", 0, frozenset([0]), "a"), bad])
    assert store.wanted("w") == {0, 1, 2}
