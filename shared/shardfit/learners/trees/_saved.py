"""The update half between two rounds, as a job's checkpoint holds it."""

from typing import Literal

from shardfit.learners.trees._ensemble import Ensemble
from shardfit.learners.trees._steps import Binning, Scales
from shardfit.messages._arrays import Int64Matrix, UInt8Matrix
from shardfit.messages._codec import Message


class SavedGrower(Message):
    nodes: list[tuple[int, int, int, int]]
    """Depth, gradient, hessian and left child."""
    splits: list[tuple[int, float, int, int, int]]
    """Node, gain, feature, and the left child's gradient and hessian."""
    goes_left: UInt8Matrix
    requests: list[tuple[int, int, Int64Matrix | None]]


class SavedBooster(Message):
    type: Literal["trees"] = "trees"
    binning: Binning | None = None
    summed_loss: float = 0.0
    finished_trees: Ensemble | None = None
    scales: Scales | None = None
    grower: SavedGrower | None = None
