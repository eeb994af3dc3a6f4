"""python tour.py URL CSV: a tour of the API with the client that openapi-python-client generates."""

import json
import sys
from pathlib import Path

from shardfit_aggregator_client import Client, models
from shardfit_aggregator_client.api.datasets import create_dataset
from shardfit_aggregator_client.api.jobs import get_job, submit_job
from shardfit_aggregator_client.api.models import predict
from shardfit_aggregator_client.api.stores import create_store, init_values, pull_values, push_values
from shardfit_aggregator_client.types import File

url, csv = sys.argv[1:]
with Client(url) as client, Path(csv).open("rb") as file:  # with a token, AuthenticatedClient
    dataset = create_dataset.sync(client=client, body=File(file), name="rows.csv")
    settings = models.ForestSettings(n_estimators=3, max_depth=4)
    request = models.ForestJobRequest(dataset=dataset.id, label="churn", learner="forest", params=settings)
    job = submit_job.sync(client=client, body=request)
    while job.state in ("queued", "running"):
        job = get_job.sync(job.id, client=client, wait=10)
    rows = models.PredictRequest.from_dict({"rows": [{"age": 30, "income": None, "city": "city 3"}]})
    reply = predict.sync(job.model, client=client, body=rows)

    create_store.sync("python", client=client, body=models.StoreSettings(type_=models.StoreSettingsType.DIST_SYNC))
    init_values.sync("python", client=client, body=models.InitRequest.from_dict({"values": {"w": [0, 0]}}))
    push_values.sync(
        "python", client=client, body=models.PushRequest.from_dict({"values": {"w": [1, 2]}, "version": 0})
    )
    pulled = pull_values.sync("python", client=client, body=models.PullRequest(keys=["w"], min_version=1))

chances = reply.predictions[0].probabilities
print(json.dumps({"model": reply.model, "yes": chances["yes"], "w": pulled.values["w"]}))
