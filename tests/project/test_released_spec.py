"""Generated clients name their methods and classes after the spec, so /v1 must keep every name that it has released.

released_spec.txt has a line for each route and each schema of release 28190f2:

    METHOD PATH OPERATION_ID: its parameters, and the schemas that it takes and returns
    SCHEMA: its fields
"""

import json
import re
from pathlib import Path

from scripts.write_openapi import render_specs

RELEASED = Path(__file__).with_name("released_spec.txt")


def list_names(spec):
    """Return the names that each route and each schema offers, by the heading of its line."""
    names = {name: set(schema.get("properties", ())) for name, schema in spec["components"]["schemas"].items()}
    for path, operations in spec["paths"].items():
        for method, operation in operations.items():
            parameters = {f"{one['in']}.{one['name']}" for one in operation.get("parameters", ())}
            schemas = set(re.findall(r'"#/components/schemas/(.*?)"', json.dumps(operation)))
            names[f"{method.upper()} {path} {operation['operationId']}"] = parameters | schemas
    return names


def test_the_spec_offers_every_released_name():
    offered = list_names(json.loads(render_specs()["aggregator.json"]))
    lost = []
    for line in RELEASED.read_text().splitlines():
        heading, _, names = line.rpartition(":")
        if heading in offered:
            lost += [f"{heading}: {name}" for name in names.split() if name not in offered[heading]]
        else:
            lost.append(heading)
    assert not lost
