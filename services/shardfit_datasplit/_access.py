"""Which of the server's files users may register: none, unless its operator allows them."""

import os
from collections.abc import Sequence
from pathlib import Path

from shardfit._errors import ForbiddenError, quoted


class Access:
    def __init__(self, allowed: Sequence[str]) -> None:
        self._roots = [Path(os.path.realpath(root)) for root in allowed]

    def permit(self, location: str) -> None:
        """The refusal is the same whether or not the file exists."""
        real = Path(os.path.realpath(location))
        if not any(real.is_relative_to(root) for root in self._roots):
            raise ForbiddenError(
                f"the server may not read {quoted(location, 200)}: upload the file, or start datasplit with "
                "--allow and a folder that holds it"
            )
