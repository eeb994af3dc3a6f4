"""The update half of a search. Which trials run, and what is made of them, follows from their results alone."""

import time
from collections import Counter

from shardfit.learners.auto.blending import Blender, best_of, mean_of
from shardfit.learners.auto.outcome import choose_metric, conclude
from shardfit.learners.auto.steps import FinishedModel, SavedSearch, SearchStep, SlotNews, TrialResult
from shardfit.learners.metrics.summary import as_loss
from shardfit.learners.parameters import Parameters
from shardfit.learners.plan import Plan
from shardfit.learners.report import Iteration, Report
from shardfit.messages.jobs import Metrics
from shardfit.stats.results import WorkerResult

# A probe is followed up if it has this weight in a blend of the probes, or a score this near the best one's.
_PROMISING_WEIGHT = 0.08
_PROMISING_GAP = 0.05


class SearchTrainer:
    def __init__(self, plan: Plan) -> None:
        self.report = Report()
        self._plan = plan
        self._saved = SavedSearch(step=SearchStep())
        self._busy_rounds = Counter[str]()  # by slot
        self._timed_until: float | None = None

    def first_step(self) -> SearchStep:
        return self._saved.step

    def update(self, result: WorkerResult) -> SearchStep | Parameters:
        news = result.get(SlotNews)
        if self._saved.step.model:
            return self._finish(news)
        self._count_seconds()
        self.report.prepared = True
        known = {one.trial for one in self._saved.results}
        fresh = {one.trial: one for one in news.results if one.trial not in known}
        for one in fresh.values():
            self._record(one)
        waiting = self._list_waiting()
        if waiting and not self._is_out_of_time():
            step = SearchStep(trials_by_slot=self._assign(waiting, news.open_slots), has_new_result=bool(fresh))
        elif any(shard.role == "validation" for shard in self._plan.shards):
            step = SearchStep.unchecked(model=conclude(self._plan, self._saved, Report()), has_new_result=True)
        else:
            return self._finish(news)
        self._saved = self._saved.replacing(step=step)
        return step

    def stop_early(self) -> Parameters | None:
        return self._conclude("it was cancelled").parameters if self._finished() else None

    def save(self) -> SavedSearch:
        return self._saved

    def count_saved_bytes(self) -> int:
        return self._saved.count_array_bytes()

    def restore(self, saved: SavedSearch) -> None:
        self._saved = saved

    def _finished(self) -> list[TrialResult]:
        return [result for result in self._saved.results if result.error is None]

    def _count_seconds(self) -> None:
        now = time.monotonic()
        self._saved = self._saved.replacing(seconds=self._saved.seconds + now - (self._timed_until or now))
        self._timed_until = now

    def _is_out_of_time(self) -> bool:
        limit = self._plan.params["time_limit"]
        return bool(limit and self._saved.seconds >= limit and self._finished())

    def _record(self, result: TrialResult) -> None:
        """Keep a trial's result, and report the best trial so far."""
        plan = self._plan
        self._saved = self._saved.replacing(results=sorted([*self._saved.results, result], key=lambda one: one.trial))
        ended = len(self._saved.results)
        best_so_far = {}
        if finished := self._finished():
            metric = choose_metric(plan, finished)
            if (score := mean_of(best_of(finished, metric).folds, metric)) is not None:
                best_so_far[metric] = score
            self.report.rows = finished[0].rows
            if plan.searched:
                self._forget_losers(finished)
        progress = (ended + len(self._saved.dropped or ())) / (len(plan.trials) + 1)
        self.report.iterations.append(Iteration(ended, progress, Metrics(validation=best_so_far)))

    def _forget_losers(self, finished: list[TrialResult]) -> None:
        """Drop the models and the predictions of trials that are best by no metric that the search may end up with."""
        metrics = {choose_metric(self._plan, finished), "accuracy", "rmse"}
        winners = {best_of(finished, metric).trial for metric in metrics}
        nothing = {"parameters": None, "predictions": None}
        results = [one if one.trial in winners else one.model_copy(update=nothing) for one in self._saved.results]
        self._saved = self._saved.replacing(results=results)

    def _list_waiting(self) -> list[int]:
        """Return the trials that may run now. Those that follow a probe wait until all probes have ended."""
        ended = {result.trial for result in self._saved.results}
        left = {number: trial for number, trial in enumerate(self._plan.trials) if number not in ended}
        if probes := [number for number, trial in left.items() if trial.follows is None]:
            return probes
        if left and self._saved.dropped is None:
            promising = self._find_promising()
            self._saved = self._saved.replacing(dropped=[one for one in left if left[one].follows not in promising])
        return [number for number in left if number not in (self._saved.dropped or ())]

    def _find_promising(self) -> set[int]:
        if not (probes := self._finished()):
            return set()
        blender, metric = Blender(self._plan, probes), choose_metric(self._plan, probes)
        losses = [as_loss(metric, score or 0.0) for score in blender.score_each(metric)]
        good_enough = min(losses) + _PROMISING_GAP * abs(min(losses))
        return {
            probe.trial
            for probe, weight, loss in zip(probes, blender.fit().weights, losses, strict=True)
            if weight >= _PROMISING_WEIGHT or loss <= good_enough
        }

    def _assign(self, waiting: list[int], open_slots: list[int]) -> dict[str, int]:
        """Leave each trial in its slot while that is open, and give the others to the open slots that are idle."""
        slots = [*map(str, open_slots)]
        running = self._saved.step.trials_by_slot
        kept = {slot: running[slot] for slot in slots if running.get(slot) in waiting}
        self._busy_rounds.update(running.keys())
        # Slower trials come first, and go to the slots that have done least.
        idle = sorted((slot for slot in slots if slot not in kept), key=self._busy_rounds.__getitem__)
        return kept | dict(zip(idle, (trial for trial in waiting if trial not in kept.values()), strict=False))

    def _finish(self, news: SlotNews) -> Parameters:
        model = self._conclude("it reached its time_limit")
        assert self.report.metrics is not None
        self.report.metrics.validation = news.validation
        self.report.warnings += news.warnings
        return model.parameters

    def _conclude(self, cause: str) -> FinishedModel:
        """Make the model, and warn if some trials have not ended, which is then for this cause."""
        saved, total = self._saved, len(self._plan.trials)
        model = conclude(self._plan, saved, self.report)
        if len(saved.results) + len(saved.dropped or ()) < total:
            self.report.warnings.append(
                f"The search ended after {len(saved.results)} of {total} trials, since {cause}. "
                "Which had finished depends on timing, so another run may give another model."
            )
        return model
