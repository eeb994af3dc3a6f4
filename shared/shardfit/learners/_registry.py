"""Every learner, by the name that users give it."""

from shardfit._errors import InvalidInputError, quoted, suggestion
from shardfit.learners._base import Learner
from shardfit.learners.linear._learner import LINEAR
from shardfit.learners.svm._learner import SVM
from shardfit.learners.trees._learner import BOOSTED_TREES, RANDOM_FOREST

LEARNERS: dict[str, Learner] = {"gbt": BOOSTED_TREES, "forest": RANDOM_FOREST, "linear": LINEAR, "svm": SVM}


def find_learner(name: str) -> Learner:
    if name not in LEARNERS:
        raise InvalidInputError(f"unknown learner {quoted(name)}: {suggestion(name, LEARNERS)}")
    return LEARNERS[name]
