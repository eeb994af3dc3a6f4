"""Which namespaces are multiplied with which.

In hashed and LIBSVM data a namespace is one byte. In a table, each column that an interaction names is one.
"""

from collections.abc import Iterable, Sequence
from itertools import chain, combinations_with_replacement, islice

from shardfit.errors import InvalidInputError, TooLargeError, quoted
from shardfit.formats.cells.names import find_column
from shardfit.messages.models import Task

ANY = -1  # the wildcard namespace, written ":"
UNNAMED = ord(" ")  # the default namespace
MAX_CROSSES = 100_000

Cross = tuple[int, ...]


def read_interactions(interactions: Sequence[str], task: Task) -> tuple[list[Cross], list[str]]:
    """Parse the setting into crosses, which are pairs or triples of namespaces.

    Return them with, for a table, the columns that are namespaces 1, 2 and so on.
    """
    is_table = task.is_table
    crosses = []
    names = [feature.name for feature in task.features]
    columns = dict[str, int]()
    for interaction in interactions:
        factors = interaction.split("*") if is_table or "*" in interaction else list(interaction)
        if len(factors) not in (2, 3):
            example = "columns, such as age*city" if is_table else "first letters of namespaces, such as ab"
            raise InvalidInputError(f"interactions: {quoted(interaction)} should name two or three {example}")
        if is_table:
            found = [find_column(factor, names, "interactions: the feature") for factor in factors]
            crosses.append(tuple(columns.setdefault(name, len(columns) + 1) for name in found))
        elif task.indices and set(factors) - {":", " "}:
            raise InvalidInputError("interactions: LIBSVM has no namespaces; :: is all pairs, and ::: all triples")
        else:
            crosses.append(tuple(ANY if factor == ":" else (factor or " ").encode()[0] for factor in factors))
    if len(columns) > 255:
        raise InvalidInputError(f"interactions name {len(columns)} columns, over the limit of 255")
    return crosses, list(columns)


def resolve(crosses: Sequence[Cross], present: Sequence[int]) -> list[Cross]:
    """Return the crosses without repeats, and with wildcards replaced by the namespaces that are `present`.

    The order of a cross's factors decides its hashes, and the order of the crosses decides how colliding terms learn.
    Both orders are Vowpal Wabbit's.
    """
    chosen: dict[Cross, Cross] = {}
    every = islice(chain.from_iterable(_fill_in(cross, present) for cross in crosses), MAX_CROSSES + 1)
    ordered = sorted(every, key=lambda factors: (len(factors), factors))
    if len(ordered) > MAX_CROSSES:
        raise TooLargeError(f"the interactions cross namespaces in over {MAX_CROSSES:,} ways")
    for factors in ordered:
        ascending = tuple(sorted(factors))
        is_ambiguous = len(set(factors)) < len(factors) or chosen.get(ascending, factors) != factors
        chosen[ascending] = ascending if is_ambiguous else factors
    return list(chosen.values())


def _fill_in(cross: Cross, present: Sequence[int]) -> Iterable[Cross]:
    """Return every cross that a cross with wildcards stands for."""
    fixed = [namespace for namespace in cross if namespace != ANY]
    if len(fixed) == len(cross) - 1:
        return (tuple(filled if namespace == ANY else namespace for namespace in cross) for filled in present)
    if len(cross) - len(fixed) == 3:
        return ((a, b, c) for a in present for b in present for c in present if a >= b >= c)
    return ((*filled, *fixed) for filled in combinations_with_replacement(present, len(cross) - len(fixed)))
