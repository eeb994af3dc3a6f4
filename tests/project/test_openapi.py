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


def list_unbounded(schema, schemas, place, seen):
    """Yield the places in a schema where a string, a list or a map may have any length."""
    if name := schema.get("$ref", "").rpartition("/")[2]:
        if name not in seen:
            seen.add(name)
            yield from list_unbounded(schemas[name], schemas, name, seen)
        return
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        for choice in choices:
            yield from list_unbounded(choice, schemas, place, seen)
        return
    if "enum" in schema or "const" in schema or schema.get("format") == "binary":  # a file's limit is the body's
        return
    is_map = schema.get("type") == "object" and schema.get("additionalProperties") is not False
    keyword = {"string": "maxLength", "array": "maxItems", None: "maxItems"}.get(schema.get("type"))
    if (keyword and keyword not in schema) or (is_map and "maxProperties" not in schema):
        yield place
    if is_map and "maxLength" not in schema.get("propertyNames", {}):
        yield f"the keys of {place}"
    inner = {"[]": schema.get("items"), "{}": schema.get("additionalProperties")} | schema.get("properties", {})
    for step, part in [*inner.items(), *enumerate(schema.get("prefixItems", ()))]:
        if isinstance(part, dict):
            yield from list_unbounded(part, schemas, f"{place}.{step}", seen)


@pytest.mark.parametrize("service", ["aggregator", "datasplit", "worker"])
def test_every_field_and_parameter_of_a_request_has_a_bound(service):
    spec = json.loads((FOLDER / f"{service}.json").read_text())
    unbounded, seen = [], set()
    for operation in (operation for path in spec["paths"].values() for operation in path.values()):
        for holder in (*operation.get("parameters", ()), *operation.get("requestBody", {}).get("content", {}).values()):
            unbounded += list_unbounded(holder["schema"], spec["components"]["schemas"], operation["operationId"], seen)
    assert seen
    assert unbounded == []


def test_a_field_without_a_bound_is_found():
    schema = {"type": "object", "additionalProperties": {"type": "array", "items": {"type": "string"}, "maxItems": 1}}
    assert list(list_unbounded(schema, {}, "x", set())) == ["x", "the keys of x", "x.{}.[]"]
