"""Adds an example to every required parameter, body and answer in a spec.

Those not written here follow from a schema.
"""

from typing import Any

from shardfit._version import __version__
from shardfit.messages.codec import JSON

Json = dict[str, Any]

_DATA = "data-3f9c2a71d0be"
_JOB = "job-81d4c07e55aa"
_MODEL = "model-5b0e9c6f21d7"
_ROW = {"month": 7, "carrier": "B6", "distance": None}
_PUSH = {"values": {"w": [1, 2]}, "parts": [0], "version": 0}
_LABEL = {"name": "late", "kind": "boolean"}
_TASK = {
    "kind": "classification",
    "label": _LABEL,
    "classes": ["false", "true"],
    "features": [{"name": "month", "kind": "numeric"}],
}

_BY_SCHEMA: Json = {
    "AliasRequest": {"model": _MODEL},
    "BarrierRequest": {"parts": [0], "version": 0},
    "BatchRequest": {"start": 0, "stop": 10, "columns": ["month"]},
    "BoostingJobRequest": {"dataset": _DATA, "label": "late", "learner": "gbt", "params": {"n_estimators": 20}},
    "BroadcastRequest": {"values": {"w": [0, 0]}},
    "DaemonInfo": {"stream": "clicks", "host": "127.0.0.1", "port": 26542, "learn": True, "clients": 0, "error": None},
    "DaemonSettings": {"port": 26542},
    "DatasetRequest": {"sources": ["s3://flights/2013"], "where": "month <= 10"},
    "ExampleRows": {"rows": [{"label": 1, "f^price": 0.23, "color": "red"}]},
    "InitRequest": {"values": {"w": [0, 0]}},
    "JobRequest": {"dataset": _DATA, "label": "late"},
    "NamedColumn": _LABEL,
    "Optimizer": {"name": "sgd", "learning_rate": 0.1, "momentum": 0.9},
    "OptimizerChanges": {"learning_rate": 0.01},
    "PredictRequest": {"rows": [_ROW]},
    "Prediction": {"label": "true", "value": None, "prediction": True, "probabilities": {"false": 0.41, "true": 0.59}},
    "PullRequest": {"keys": ["w"], "min_version": 1},
    "Pulled": {"values": {"w": [-0.1, -0.2]}, "versions": {"w": 1}},
    "PushPullRequest": _PUSH,
    "PushRequest": _PUSH,
    "ScoringRequest": {"model": _MODEL, "dataset": _DATA, "keep": ["flight"]},
    "StoreSettings": {"type": "dist_sync", "parts": 2},
    "StreamSettings": {"params": {"loss": "logistic"}},
    "Task": _TASK,
}
_IDS = {"Dataset": _DATA, "Job": _JOB, "ModelInfo": _MODEL, "WorkerInfo": "worker-0c7d19be42f3"}
_BY_NAME: Json = {
    "column": "late",
    "cpu": "x86_64 znver4",
    "dataset": _DATA,
    "job": _JOB,
    "label": "late",
    "learner": "gbt",
    "message": "queued",
    "model": _MODEL,
    "name": "flights",
    "release": __version__,
    "service": "aggregator",
    "sha256": "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08",
    "source": "upload:file-3f9c2a71d0be",
    "url": "http://127.0.0.1:41523",
    "worker": _IDS["WorkerInfo"],
}
_TEXTS = {
    "download_backup": "(a zip file)",
    "create_dataset": "month,carrier,late\n7,B6,true\n1,AA,false\n",
    "follow_job": '{"number":0,"time":"2026-03-07T02:00:00Z","kind":"state","message":"queued","progress":0.0}\n',
    "get_metrics": "shardfit_workers 2.0\n",
    "upload_file": "month,carrier,late\n7,B6,true\n1,AA,false\n",
}


def add_examples(spec: Json) -> None:
    schemas = spec["components"]["schemas"]
    for operation in (operation for path in spec["paths"].values() for operation in path.values()):
        for parameter in operation.get("parameters", ()):
            if parameter["required"]:
                parameter["example"] = _example_for(parameter["schema"], parameter["name"], schemas)
        answers = [answer for status, answer in operation["responses"].items() if status.startswith("2")]
        for message in (operation.get("requestBody", {}), *answers):
            for media_type, content in message.get("content", {}).items():
                if media_type == JSON:
                    content["example"] = _example_for(content["schema"], "", schemas)
                elif text := _TEXTS.get(operation["operationId"]):
                    message["content"][media_type] = content | {"example": text}


def _example_for(schema: Json, name: str, schemas: Json, owner: str = "") -> Any:
    """Return an example value for the field `name` of the schema `owner`. An object gets only its required fields."""
    if "$ref" in schema:
        owner = schema["$ref"].rpartition("/")[2]
        return _BY_SCHEMA[owner] if owner in _BY_SCHEMA else _example_for(schemas[owner], name, schemas, owner)
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        is_optional = {"type": "null"} in choices and name not in _BY_NAME
        return None if is_optional else _example_for(choices[0], name, schemas, owner)
    if "const" in schema or "enum" in schema:
        return schema.get("const") or schema["enum"][0]
    match schema.get("type"):
        case "object":
            return {
                key: _example_for(schema["properties"][key], key, schemas, owner) for key in schema.get("required", ())
            }
        case "array":
            return [_example_for(one, name, schemas, owner) for one in schema.get("prefixItems") or [schema["items"]]]
        case "integer" | "number":
            return int(schema.get("minimum", 0 if "maximum" in schema else 1))
        case "boolean":
            return False
    if schema.get("format") == "date-time":
        return "2026-03-07T02:00:00Z"
    return _IDS.get(owner, name) if name == "id" else _BY_NAME.get(name, name)
