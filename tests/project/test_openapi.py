import json
import re

import jsonschema
import pytest

from scripts.write_openapi import FOLDER, render_specs


def test_the_specs_have_not_drifted_from_the_code():
    assert {path.name: path.read_text() for path in FOLDER.glob("*.json")} == render_specs(), "run `make openapi`"


@pytest.mark.parametrize("service", ["aggregator", "datasplit", "worker"])
def test_operations_have_readable_ids_and_every_reference_resolves(service):
    text = (FOLDER / f"{service}.json").read_text()
    spec = json.loads(text)
    ids = [operation["operationId"] for path in spec["paths"].values() for operation in path.values()]
    assert len(set(ids)) == len(ids)
    assert all(re.fullmatch(r"[a-z]+(_[a-z]+){0,2}", name) for name in ids)
    assert set(re.findall(r'"#/components/schemas/(.*?)"', text)) <= set(spec["components"]["schemas"])


def test_what_workers_exchange_is_named_and_typed():
    schemas = json.loads((FOLDER / "aggregator.json").read_text())["components"]["schemas"]
    assert {"row_ids", "columns"} <= set(schemas["SampleBatch"]["properties"])
    assert {"train", "validation", "statistics"} <= set(schemas["WorkerResult"]["properties"])
    assert schemas["NodeStats"]["properties"]["sums"]["items"]["items"] == {"type": "integer"}


@pytest.mark.parametrize("service", ["aggregator", "datasplit", "worker"])
def test_every_operation_has_a_summary_and_an_example_that_fits_its_schema(service):
    spec = json.loads((FOLDER / f"{service}.json").read_text())
    for operation in (operation for path in spec["paths"].values() for operation in path.values()):
        messages = [operation.get("requestBody", {}), *operation["responses"].values()]
        holders = [
            *operation.get("parameters", []),
            *(one for message in messages for one in message.get("content", {}).values()),
        ]
        examples = [holder for holder in holders if "example" in holder]
        assert operation["summary"]
        assert examples, operation["operationId"]
        for holder in examples:
            jsonschema.validate(holder["example"], holder["schema"] | {"components": spec["components"]})


def test_a_jobs_settings_are_typed_by_its_learner():
    spec = json.loads((FOLDER / "aggregator.json").read_text())
    schema = spec["paths"]["/v1/jobs"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    fits = jsonschema.Draft202012Validator(schema | {"components": spec["components"]}).is_valid
    assert fits({"dataset": "d", "params": {"learning_rate": 0.3}})
    assert fits({"dataset": "d", "learner": "svm", "params": {"C": 2}})
    assert not fits({"dataset": "d", "learner": "forest", "params": {"learning_rate": 0.3}})
