"""Note the interactions of a new stream whose namespaces do not occur in the examples that it is sent.

A stream cannot know what it will be sent later, so only a sender that has finished can tell.
"""

import orjson

from shardfit.client.streams.window import ExampleBlock
from shardfit.learners.features import sparse_features
from shardfit.learners.linear.features.absent_namespaces import list_named, note_absent
from shardfit.learners.linear.features.interactions import UNNAMED
from shardfit.messages.codec import ARROW, decode
from shardfit.messages.rows import Rows
from shardfit.messages.streams import StreamInfo


class NamespaceWatch:
    """Looks for each named namespace until it has occurred.

    It watches nothing if the stream has learned examples that it cannot see, or if it has columns, which are checked
    by name when it is created.
    """

    def __init__(self, stream: StreamInfo) -> None:
        self._task = stream.task
        self._interactions = [] if stream.examples or stream.task.is_table else stream.params.get("interactions", [])
        self._named = list_named(self._interactions, self._task)
        self._present: set[int] = set()
        self._has_examples = False

    def see(self, block: ExampleBlock) -> ExampleBlock:
        """Look through examples that are to be learned, and return them."""
        if wanted := self._named - self._present:
            self._present |= _find_namespaces(block, wanted)
            self._has_examples = self._has_examples or not block.content.isspace()
        return block

    def take_notes(self) -> list[str]:
        """Return the notes on all examples so far, and stop watching."""
        notes = note_absent(self._interactions, self._task, self._present, "example sent") if self._has_examples else []
        self._present |= self._named
        return notes


def _find_namespaces(block: ExampleBlock, wanted: set[int]) -> set[int]:
    """Return the wanted namespaces that may occur. Text is searched and not parsed, so it can miss a note."""
    if block.form == "vw":
        found = {namespace for namespace in wanted if b"|%c" % namespace in block.content}
        return found | {UNNAMED} if UNNAMED in wanted and b"|\t" in block.content else found
    if block.form == "json":
        keys = (key.encode() for row in orjson.loads(b"[%b]" % block.content) for key in row)
        return wanted & {key[0] if key.find(b"^") > 0 else UNNAMED for key in keys}
    namespaces = sparse_features(decode(Rows, block.content, ARROW)).namespaces
    return wanted & ({UNNAMED} if namespaces is None else set(namespaces.tobytes()))
