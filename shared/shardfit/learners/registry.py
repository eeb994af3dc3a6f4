"""Every learner, by the name that users give it."""

from shardfit.errors import InvalidInputError, quoted, suggestion
from shardfit.learners.interfaces import Learner
from shardfit.learners.linear.learner import LINEAR
from shardfit.learners.svm.learner import SVM
from shardfit.learners.trees.learner import BOOSTED_TREES, RANDOM_FOREST

LEARNERS: dict[str, Learner] = {"gbt": BOOSTED_TREES, "forest": RANDOM_FOREST, "linear": LINEAR, "svm": SVM}


def find_learner(name: str) -> Learner:
    if name not in LEARNERS:
        raise InvalidInputError(f"unknown learner {quoted(name)}: {suggestion(name, LEARNERS)}")
    return LEARNERS[name]
