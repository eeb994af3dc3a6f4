"""Print a stream's progressive loss as answers arrive."""

from dataclasses import replace

from shardfit.client.streams.rest import LossTotals
from shardfit.messages.streams import Answers
from shardfit.util.progress import tell


class LossTable:
    """Prints a line each time that the number of examples has doubled."""

    def __init__(self) -> None:
        self.totals = LossTotals()
        self._shown = LossTotals()  # as of the last line

    def add(self, answers: Answers) -> None:
        count = len(answers.predictions)
        start = 0
        while start < count:
            due = max(1, 2 * self._shown.examples)
            stop = min(count, start + due - self.totals.examples)
            self.totals.add(answers, slice(start, stop))
            if self.totals.examples == due:
                self._show()
            start = stop

    def end(self) -> None:
        if self.totals.examples > self._shown.examples:
            self._show()
        if self.totals.average_loss is None:
            tell(f"note: {'No example had a label.' if self.totals.examples else 'There were no examples.'}")

    def _show(self) -> None:
        if not self._shown.examples:
            tell(f"{'examples':>14}  {'average loss':>14}  {'since last':>14}")
        recent = LossTotals(loss=self.totals.loss - self._shown.loss, weight=self.totals.weight - self._shown.weight)
        tell(f"{self.totals.examples:>14,}  {_format_loss(self.totals):>14}  {_format_loss(recent):>14}")
        self._shown = replace(self.totals)


def _format_loss(totals: LossTotals) -> str:
    return "-" if totals.average_loss is None else f"{totals.average_loss:.6f}"
