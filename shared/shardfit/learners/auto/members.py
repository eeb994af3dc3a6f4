"""The learners that a search can try and a blend can hold."""

from shardfit.learners.interfaces import Learner
from shardfit.learners.linear.learner import LINEAR
from shardfit.learners.linear.model.weights import LinearParameters
from shardfit.learners.svm.learner import SVM
from shardfit.learners.svm.model.parameters import SvmParameters
from shardfit.learners.trees.learner import BOOSTED_TREES, RANDOM_FOREST
from shardfit.learners.trees.model.ensemble import Ensemble

MEMBERS: dict[str, Learner] = {"gbt": BOOSTED_TREES, "forest": RANDOM_FOREST, "linear": LINEAR, "svm": SVM}

MemberParameters = Ensemble | LinearParameters | SvmParameters
