"""The shard half of a search. A worker opens as many of its slots as it has threads, and runs their trials."""

import time
from collections.abc import Callable, Sequence
from threading import Lock

from shardfit.compute.threads import count_threads, in_parallel
from shardfit.errors import InvalidInputError
from shardfit.learners.auto.portfolio import MOST_HELD_CELLS
from shardfit.learners.auto.predictor import predictor_for
from shardfit.learners.auto.rows import SharedRows, cut_rows
from shardfit.learners.auto.steps import FinishedModel, SearchStep, SlotNews, TrialResult
from shardfit.learners.auto.trials import Pausable, run_trial
from shardfit.learners.interfaces import Memo, ShardReader, StoreArrays
from shardfit.learners.margins import MarginScorer
from shardfit.learners.plan import Plan, ShardRange
from shardfit.stats.results import WorkerResult

_ROUND_SECONDS = 0.25  # for which trials run between two calls. A slot whose trial has ended is idle for the rest.


class Slot:
    """Runs the trial that the latest step gives it, and holds its result until a step gives it none or another."""

    def __init__(self, plan: Plan, number: int, rows: SharedRows) -> None:
        self.number = number
        self.seconds = 0.0  # spent on its trial
        self.result: TrialResult | None = None
        self._plan = plan
        self._rows = rows
        self._trial: int | None = None
        self._run: Pausable[TrialResult] | None = None

    @property
    def is_running(self) -> bool:
        return self._run is not None

    def apply(self, step: SearchStep) -> None:
        trial = step.trials_by_slot.get(str(self.number))
        if trial != self._trial:
            self._trial, self.seconds, self.result = trial, 0.0, None
            self._run = None if trial is None else run_trial(self._plan, trial, self._rows)

    def rewind(self) -> None:
        """Do nothing, since a trial's result does not depend on the step that asked for it."""

    def work(self) -> None:
        """Run the trial for about one round's time."""
        assert self._run is not None
        started = time.monotonic()
        try:
            while time.monotonic() < started + _ROUND_SECONDS:
                next(self._run)
        except StopIteration as end:
            self.result, self._run = end.value, None
        self.seconds += time.monotonic() - started


class ValidationShard:
    """All of the validation data, which takes no part in the search, and only measures its outcome."""

    def __init__(self, plan: Plan, shard: ShardRange, read: ShardReader) -> None:
        self._plan = plan
        self._spans = cut_rows(plan, shard.stop)
        self._read = read

    def apply(self, step: SearchStep) -> None:
        pass

    def rewind(self) -> None:
        pass

    def measure(self, model: FinishedModel) -> SlotNews:
        """Return the model's metrics. A bad row gives only a warning, since an error would lose the search."""
        plan = self._plan
        predictor = predictor_for(model.learner, model.parameters, model.calibration, plan.task)
        columns = list(dict.fromkeys([*plan.input_columns(model.parameters.inputs(plan.task)), *plan.label_columns]))
        batches = (self._read(columns, span) for span in self._spans)
        scorer = MarginScorer(predictor, plan.task, model.threshold)
        try:
            return SlotNews(validation=scorer.evaluate(batches, plan.weight).metrics)
        except InvalidInputError as error:
            return SlotNews(warnings=[f"The validation data could not be measured: {error}."])


class SearchShardHalf:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._rows: SharedRows | None = None
        self._lock = Lock()

    def open(self, shard: ShardRange, read: ShardReader, keep: StoreArrays, memo: Memo) -> Slot | ValidationShard:
        if shard.role == "validation":
            return ValidationShard(self._plan, shard, read)
        with self._lock:
            self._rows = self._rows or SharedRows(self._plan, read, keep)  # every slot reads all the rows
        return Slot(self._plan, shard.slot, self._rows)

    def statistics(self, step: SearchStep, loaders: Sequence[Callable[[], Slot | ValidationShard]]) -> WorkerResult:
        """Work on the trials that are furthest along. The update half takes any others away, for idle threads."""
        shards = [load() for load in loaders]
        if model := step.model:
            measured = [one.measure(model) for one in shards if isinstance(one, ValidationShard)]
            return WorkerResult.of(SlotNews.combine(measured))
        slots = [shard for shard in shards if isinstance(shard, Slot)]
        is_large = self._plan.train_rows * self._plan.row_cells > MOST_HELD_CELLS  # one trial then has all threads
        by_progress = sorted(slots, key=lambda slot: (not slot.is_running, -slot.seconds, slot.number))
        opened = by_progress[: 1 if is_large else count_threads()]
        in_parallel(Slot.work, [slot for slot in opened if slot.is_running])
        results = [slot.result for slot in slots if slot.result]
        return WorkerResult.of(SlotNews.unchecked(open_slots=[slot.number for slot in opened], results=results))
