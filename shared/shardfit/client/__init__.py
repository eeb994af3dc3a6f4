"""The Python interface to a cluster, and to trained models. `shardfit/__init__.py` lists the public names.

client.py         `Client` and `Job`: train, score and manage from a program. async_client.py wraps them for asyncio.
train_request.py  The steps from what a user asks to train on to a submitted job. The command line takes them too.
session.py        Uploading, reading and waiting with progress bars, and deleting temporary things afterwards.
job_progress.py   A job's progress bar.
rest.py           `ClusterClient`: one method for each of the aggregator's routes.
model.py          `Model`, which predicts in this process. _model.py is where old pickles look for it.
frames.py         Data frames and matrices as Arrow tables.
estimator.py      The base classes of `shardfit.sklearn`. fitting.py trains their models, here or on a cluster.
keywords.py       Errors that name Python's keywords in place of flags.
shap.py           SHAP values for the `shap` package's plots.
store/            The clients of parameter stores.
streams/          The client of live learners.
"""
