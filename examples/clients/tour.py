"""python tour.py URL CSV: a tour of the API with the client that openapi-python-client generates."""

import json
import sys
from io import BytesIO
from pathlib import Path

from shardfit_aggregator_client import Client, models
from shardfit_aggregator_client.api.datasets import create_dataset
from shardfit_aggregator_client.api.jobs import get_curves, get_job, rename_job, submit_job, submit_scoring_job
from shardfit_aggregator_client.api.models import download_model, predict, rename_model, upload_model
from shardfit_aggregator_client.api.stores import create_store, init_values, pull_values, push_values
from shardfit_aggregator_client.types import File


def wait(client, job):
    while job.state in ("queued", "running"):
        job = get_job.sync(job.id, client=client, wait=10)
    return job


url, csv = sys.argv[1:]
with Client(url) as client, Path(csv).open("rb") as file:  # with a token, AuthenticatedClient
    dataset = create_dataset.sync(client=client, body=File(file), name="rows.csv")
    settings = models.ForestSettings(n_estimators=3, max_depth=4, validation_fraction=0.2)
    request = models.ForestJobRequest(dataset=dataset.id, label="churn", learner="forest", params=settings)
    request.held_out_predictions = True
    job = wait(client, submit_job.sync(client=client, body=request))
    rows = models.PredictRequest.from_dict({"rows": [{"age": 30, "income": None, "city": "city 3"}]})
    reply = predict.sync(job.model, client=client, body=rows)

    rename_job.sync(job.id, client=client, body=models.Renaming(name="A small forest"))
    curves = get_curves.sync(job.id, client=client)
    copy = upload_model.sync(
        client=client, body=File(BytesIO(download_model.sync_detailed(job.model, client=client).content))
    )
    copy = rename_model.sync(copy.id, client=client, body=models.Renaming(name="A copy"))  # XGBoost's files upload too
    scoring = models.ScoringRequest(model=copy.id, dataset=dataset.id, analyze=models.AnalysisRequest(by="city"))
    output = wait(client, submit_scoring_job.sync(client=client, body=scoring)).output

    create_store.sync("python", client=client, body=models.StoreSettings(type_=models.StoreSettingsType.DIST_SYNC))
    init_values.sync("python", client=client, body=models.InitRequest.from_dict({"values": {"w": [0, 0]}}))
    push_values.sync(
        "python", client=client, body=models.PushRequest.from_dict({"values": {"w": [1, 2]}, "version": 0})
    )
    pulled = pull_values.sync("python", client=client, body=models.PullRequest(keys=["w"], min_version=1))

chances = reply.predictions[0].probabilities
found = [copy.name, curves.rows, len(output.analysis.segments), output.drift.rows]
print(json.dumps({"model": reply.model, "yes": chances["yes"], "w": pulled.values["w"], "found": found}))
