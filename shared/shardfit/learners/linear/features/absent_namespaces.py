"""Notes on interactions that name a namespace which does not occur, as a mistyped one does."""

from collections.abc import Collection, Sequence

from shardfit.errors import listing, quoted
from shardfit.learners.linear.features.interactions import ANY, UNNAMED, read_interactions
from shardfit.messages.models import Task


def list_named(interactions: Sequence[str], task: Task) -> set[int]:
    """Return the namespaces that the interactions name, without the wildcard."""
    return set[int]().union(*read_interactions(interactions, task)[0]) - {ANY}


def note_absent(interactions: Sequence[str], task: Task, present: Collection[int], row: str) -> list[str]:
    """Return a note for each named namespace that is not `present`. `row` is what the notes call a row."""
    crosses, columns = read_interactions(interactions, task)
    notes = []
    for namespace in sorted(list_named(interactions, task).difference(present)):
        idle = [one for one, cross in zip(interactions, crosses, strict=True) if namespace in cross]
        if task.is_table:
            place = f"from the column {quoted(columns[namespace - 1])}"
        elif namespace == UNNAMED:
            place = "in the namespace without a name"
        else:
            letter = next(letter for letter in idle[0] if letter.encode()[0] == namespace)
            place = f"in a namespace that begins with {quoted(letter)}"
        notes.append(f"Nothing is learned for the interaction(s) {listing(idle)}: no {row} has a feature {place}.")
    return notes
