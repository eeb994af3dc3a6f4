from collections import Counter

import pytest

from shardfit.training.combining_tree import CombiningTree


def tree_of(workers):
    tree = CombiningTree()
    tree.set_urls({worker: f"http://{worker}" for worker in workers})
    tree.set_holders(workers)
    return tree


def parents_in(tree, workers):
    return {worker: (parent := tree.parent_of(worker)) and parent.worker for worker in workers}


def subtree_of(tree, worker):
    return [worker, *(below for child in tree.children_of(worker) for below in subtree_of(tree, child))]


@pytest.mark.parametrize(("count", "fan_in"), [(1, 1), (3, 3), (4, 2), (16, 3), (39, 5), (64, 5), (512, 8)])
def test_each_process_hears_from_few_and_each_subtree_is_a_run(count, fan_in):
    workers = [f"w{number}" for number in range(count)]
    tree = tree_of(workers)
    parents = parents_in(tree, workers)
    assert max(Counter(parents.values()).values()) == fan_in
    assert [one for root in workers if not parents[root] for one in subtree_of(tree, root)] == workers


def test_workers_that_cannot_reach_each_other_push_directly_until_one_is_gone():
    workers = list("abcdefg")
    tree = tree_of(workers)
    assert parents_in(tree, "bcefg") == {"b": "a", "c": "a", "e": "d", "f": "d", "g": "f"}
    changes = tree.changes
    tree.note_unreachable("b", "a")
    assert tree.changes > changes
    assert [subtree_of(tree, worker) for worker in "abce"] == [["a"], ["b"], ["c", "d"], ["e", "f", "g"]]
    tree.set_holders(workers[1:])
    assert subtree_of(tree, "b") == ["b", "c", "d"]
