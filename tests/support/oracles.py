"""What scikit-learn says that shardfit's metrics should be."""

import numpy as np
from sklearn import metrics


def metrics_of_classes(targets, probabilities, weights=None):
    """Return every metric of over two classes, given float[rows, classes] of probabilities."""
    picked = probabilities.argmax(axis=1)
    matrix = metrics.confusion_matrix(targets, picked, sample_weight=weights)
    return {
        "logloss": metrics.log_loss(targets, probabilities, sample_weight=weights),
        "accuracy": metrics.accuracy_score(targets, picked, sample_weight=weights),
        "auc": metrics.roc_auc_score(targets, probabilities, multi_class="ovr", sample_weight=weights),
        "f1": metrics.f1_score(targets, picked, average="macro", sample_weight=weights),
    } | {f"confusion_{true}_{predicted}": cell for (true, predicted), cell in np.ndenumerate(matrix)}
