import json
import re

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
    assert {"train", "validation", "node_stats"} <= set(schemas["WorkerResult"]["properties"])
    assert schemas["NodeStats"]["properties"]["sums"]["items"]["items"] == {"type": "integer"}
