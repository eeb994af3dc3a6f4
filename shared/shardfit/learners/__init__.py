"""The learning algorithms, and what they share.

A learner is two halves. In each round the update half, in the aggregator, sends a step. The shard half, in each
worker, answers with statistics of its rows. The update half turns their total into the next step, and at last into
the model's parameters.

interfaces     the two halves, and the `Learner` record that ties a learner's parts together
registry       every learner by name, and loading a model of any of them
settings       the settings that all learners have, and what planning asks of a learner's own
plan           all that is decided before a job's first round
examples       labels and weights, as arrays
features       feature values, from tables or sparse rows
label_stats    the first round's counts of rows and classes
metrics/       metrics from sums that add exactly across shards
validation/    folds, held-out predictions and calibration
report         what a running job tells its user
parameters     the learned part of a model, and the interface of its predictor
model          the model file
conversion     preparing new rows as the model's training rows were prepared
scorer         predictions and metrics from any model
exporting      models for other programs

trees/, linear/ and svm/ are the learners. The SVM is the smallest, and the one to copy. A new learner needs:

1. A subclass of `Settings`, and one of `Parameters` with its `Predictor`.
2. A step message and a saved-state message, each with a `type` tag of its own, and any `Statistic` classes.
3. The two halves.
4. A `Learner` that names all these, in a module that imports without numba, and its entry in `auto.members.MEMBERS`.

The routes and the command line then accept it by name. These do not follow from the registry, and need adding too:

- a case in tests/support/simulation.py, without which a test fails;
- a small job in `shardfit compile`, so that its kernels are compiled ahead of use;
- the regenerated OpenAPI files (`make openapi`), and a page of the manual;
- its line in the dashboard's list of learners (static/datasets.js), and of exports (static/models.js);
- the name of any metric of its own, in `metrics/summary.py`;
- an estimator in `shardfit.sklearn`, if it is to have one.
"""
