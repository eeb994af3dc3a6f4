"""Remembers which numbered calls of each client have been counted, in bounded memory."""

from shardfit.errors import ConflictError, quoted

WINDOW = 1024
MAX_CLIENTS = 100_000


class Sequences:
    """The last `WINDOW` sequence numbers of each client."""

    def __init__(self) -> None:
        # A client's highest number, and a mask whose bit i says that the number i below it was counted.
        self.windows: dict[str, tuple[int, int]] = {}

    def has(self, client: str, sequence: int) -> bool:
        """Return whether a call has been counted. Raise ConflictError if it is too old to tell."""
        highest, mask = self.windows.get(client, (0, 0))
        if highest - sequence >= WINDOW:
            raise ConflictError(
                f"sequence={sequence}: client {quoted(client)} is at {highest}, too far on to tell if this was counted"
            )
        return sequence <= highest and bool(mask >> (highest - sequence) & 1)

    def add(self, client: str, sequence: int) -> None:
        """Note that a call was counted. Past `MAX_CLIENTS`, the client that has been silent longest is forgotten."""
        highest, mask = self.windows.pop(client, (0, 0))
        if sequence > highest:
            mask = (mask << min(sequence - highest, WINDOW)) % (1 << WINDOW)
            highest = sequence
        self.windows[client] = highest, mask | 1 << (highest - sequence)
        if len(self.windows) > MAX_CLIENTS:
            del self.windows[next(iter(self.windows))]
