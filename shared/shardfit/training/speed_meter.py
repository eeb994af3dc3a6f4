"""Times the workers of a spread job, for the balancer."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from shardfit.learners.plan import Plan
from shardfit.training.leases import Leases
from shardfit.training.protocol import RoundRequest

_JITTER_SECONDS = 0.005  # of a round's time, which is not held against a worker


@dataclass
class Work:
    """What one worker has done since some time: training rows, counted again in each round, and how long they took."""

    since: float
    rows: int = 0
    seconds: float = 0.0
    rounds: int = 0

    def add(self, rows: int, seconds: float) -> None:
        self.rows += rows
        self.seconds += seconds
        self.rounds += 1

    @property
    def speed(self) -> float:
        return self.rows / max(self.seconds, 1e-9)


class SpeedMeter:
    """Tell it of each step, request and reply. It adds up each holder's work in a window, and each straggler's trial.

    A worker reports how long it computed, but cannot see what it loses between rounds, as when its process is paused.
    So a worker that calls the aggregator alone is timed here instead, less what the quickest call spent on its way.
    """

    def __init__(self, plan: Plan, leases: Leases, clock: Callable[[], float]) -> None:
        self.trials: dict[str, Work] = {}  # by straggler. The balancer adds and removes them.
        self._leases = leases
        self._clock = clock
        self._training_rows = [shard.stop - shard.start if shard.role == "train" else 0 for shard in plan.shards]
        self._replied_at: dict[str, float] = {}  # to stragglers
        self._latencies: list[float] = []  # of this round's pushes
        self.begin_window()
        self.note_step()

    def begin_window(self) -> None:
        """Forget the holders' work so far, and measure afresh under the present leases."""
        leases = self._leases
        now = self._clock()
        self.window: defaultdict[str, Work] = defaultdict(lambda: Work(now))
        self.window_leases = leases.version
        rows = {worker: self._count_rows(leases.held_by(worker)) for worker in leases.holders()}
        self.rows_held = {worker: count for worker, count in rows.items() if count}
        parents = {worker: parent.worker for worker in rows if (parent := leases.tree.parent_of(worker))}
        self._in_tree = {*parents, *parents.values()}

    def note_step(self) -> None:
        """Start timing a round."""
        self.step_at = self._clock()
        self.step_moves = self._leases.moves
        self._excused_seconds = _JITTER_SECONDS + min(self._latencies, default=0.0)
        self._latencies = []
        self.answers: dict[str, float] = {}  # the seconds after which each worker's push came

    def note_reply(self, worker: str) -> None:
        if worker in self.trials:
            self._replied_at[worker] = self._clock()

    def note_request(self, request: RoundRequest, is_counted: bool) -> None:
        """Take in how long a request's workers took. `is_counted` says whether the round has counted its push."""
        now = self._clock()
        replied_at = self._replied_at.pop(request.worker, None)
        if replied_at is not None and request.seconds is not None and request.worker in self.trials:
            seconds = max(request.seconds, now - replied_at - self._excused_seconds)
            self.trials[request.worker].add(self._count_rows(request.prepared), seconds)
        if not is_counted:
            return
        self._latencies.append(max(now - self.step_at - max(one.seconds or 0 for one in request.members), 0))
        for member in request.members:
            self.answers[member.worker] = now - self.step_at
            if member.seconds is not None and member.worker in self.rows_held:
                timed_here = 0.0 if member.worker in self._in_tree else now - self.step_at - self._excused_seconds
                self.window[member.worker].add(self.rows_held[member.worker], max(member.seconds, timed_here))

    def _count_rows(self, shards: Iterable[int]) -> int:
        return sum(self._training_rows[number] for number in shards)
