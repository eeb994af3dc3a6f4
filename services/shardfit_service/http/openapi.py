"""Writes a service's OpenAPI spec: FastAPI's own, reshaped so that client generators take it without complaint."""

import json
import re
from collections.abc import Sequence
from typing import Any, Literal, cast

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import Field, create_model
from pydantic.json_schema import models_json_schema

from shardfit.compute.arrays import MAX_ITEMS
from shardfit.learners.registry import LEARNERS
from shardfit.messages.codec import ARROW, JSON, Message
from shardfit.messages.common import Problem
from shardfit.messages.jobs import JobRequest
from shardfit.messages.limits import BOUND_KEYWORDS
from shardfit.transport.endpoint import PROBLEM
from shardfit_service.http.openapi_examples import add_examples
from shardfit_service.http.protocol import MAX_HEAD_BYTES
from shardfit_service.http.routing import TEXT_CONTENT

Json = dict[str, Any]

_REFERENCE = "#/components/schemas/{model}"
_ABOUT = "Errors are RFC 9457 problem documents. Routes under /internal are private, and can change."
_NOT_HTTP = "Not a whole HTTP request, or one whose URL is over 64 KiB or whose headers are over 128 KiB"
# The released name of the schema that an operation answers with, by operation id. FastAPI once made this one up from a
# module's path. Generated clients name a class after it, so it must not follow the names of our classes and modules.
_RELEASED_REPLY_NAMES = {"push_values": "shardfit__messages___stores__Acknowledgement"}


def write_spec(app: FastAPI, unrouted: Sequence[type[Message]]) -> Json:
    """Return an app's spec. `unrouted` are messages to describe although no route declares them."""
    spec = get_openapi(
        title=app.title, version=app.version, description=_ABOUT, routes=app.routes, separate_input_output_schemas=False
    )
    spec = _with_released_names(spec)
    operations = _list_operations(spec)
    submit_job = spec["paths"].get("/v1/jobs", {}).get("post")
    typed_jobs = _add_job_schemas(submit_job) if submit_job else []
    extra: list[Any] = [(kind, "validation") for kind in (Problem, *unrouted, *typed_jobs)]
    schemas = models_json_schema(extra, ref_template=_REFERENCE)[1]["$defs"] | spec["components"]["schemas"]
    schemas = {name: schemas[name] for name in sorted(schemas) if "ValidationError" not in name}
    spec["components"] = {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}}
    spec["security"] = [{"token": []}, {}]
    for operation in operations:
        operation["summary"] = operation["summary"].capitalize()
        _mention_arrow(operation)
        _describe_errors(operation["responses"])
        for parameter in operation.get("parameters", ()):
            parameter["schema"].pop("title", None)
            _state_implied_bounds(parameter["schema"], MAX_HEAD_BYTES)
    add_examples(spec)
    request_schemas = _reachable_schemas([one.get("requestBody") for one in operations], schemas)
    public = [path for name, path in spec["paths"].items() if not name.startswith("/internal/")]
    public_schemas = _reachable_schemas([one.get("requestBody") for path in public for one in path.values()], schemas)
    for name in request_schemas - public_schemas:
        _state_implied_bounds(schemas[name], MAX_ITEMS)
    for name, schema in schemas.items():
        schema["title"] = name
        for field in schema.get("properties", {}).values():
            field.pop("title", None)  # generators would give two fields' types one name
            if name in request_schemas:
                _mention_default(field)
    return spec


def _list_operations(spec: Json) -> list[Json]:
    return [operation for path in spec["paths"].values() for operation in path.values()]


def _with_released_names(spec: Json) -> Json:
    """Return the spec with the schemas of `_RELEASED_REPLY_NAMES` renamed, along with every reference to them."""
    for operation in _list_operations(spec):
        if released := _RELEASED_REPLY_NAMES.get(operation["operationId"]):
            reference = operation["responses"]["200"]["content"][JSON]["schema"]["$ref"]
            spec = json.loads(json.dumps(spec).replace(f'"{reference}"', f'"{_REFERENCE.format(model=released)}"'))
            schemas = spec["components"]["schemas"]
            schemas[released] = schemas.pop(reference.rpartition("/")[2])
    return spec


def _add_job_schemas(operation: Json) -> list[type[Message]]:
    """Make the operation's body a choice of one request for each learner, with its settings. Return those requests.

    They exist only in the spec. The route itself takes any of them as a JobRequest.
    """
    kinds = {
        name: create_model(
            learner.settings.__name__.replace("Settings", "JobRequest"),
            __base__=JobRequest,
            learner=(cast(Any, Literal)[name], name if name == JobRequest.model_fields["learner"].default else ...),
            params=(learner.settings, Field(default_factory=dict)),
        )
        for name, learner in LEARNERS.items()
    }
    choices = [{"$ref": _REFERENCE.format(model=kind.__name__)} for kind in kinds.values()]
    operation["requestBody"]["content"][JSON]["schema"] = {"oneOf": choices}
    return list(kinds.values())


def _mention_arrow(operation: Json) -> None:
    """Move Arrow from an operation's media types to its description, since generators warn of unknown types."""
    messages = [operation.get("requestBody", {}), *operation["responses"].values()]
    with_arrow = [message for message in messages if ARROW in message.get("content", {})]
    for message in with_arrow:
        del message["content"][ARROW]
    if with_arrow:
        operation["description"] = f"{operation.get('description', '')} It also speaks {ARROW}.".strip()


def _describe_errors(responses: Json) -> None:
    """Replace FastAPI's 422 response with the problem documents that the services really send."""
    content = {PROBLEM: {"schema": {"$ref": _REFERENCE.format(model="Problem")}}}
    responses.pop("422", None)
    responses["400"] = {"description": _NOT_HTTP, "content": content | TEXT_CONTENT["content"]}
    responses["default"] = {"description": "An error", "content": content}


def _state_implied_bounds(schema: Json, limit: int) -> None:
    """Bound each string, list and map in a schema that has no bound of its own, by what has room in the request.

    That is for parameters, which a short head holds, and for the messages that only the services exchange.
    """
    choices = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
    if not choices and schema.keys().isdisjoint({"$ref", "enum", "const"}):
        is_map = schema.get("additionalProperties", True) is not False
        for kind, keyword in BOUND_KEYWORDS.items():
            if schema.get("type", kind) == kind and (is_map or kind != "object"):
                schema.setdefault(keyword, limit)
        if schema.get("type") == "object" and is_map:
            schema.setdefault("propertyNames", {}).setdefault("maxLength", limit)
    items = [schema.get("items"), schema.get("additionalProperties"), *schema.get("prefixItems", ())]
    for part in (*choices, *items, *schema.get("properties", {}).values()):
        if isinstance(part, dict):
            _state_implied_bounds(part, limit)


def _mention_default(field: Json) -> None:
    """Move a request field's default into its description.

    A generated client would otherwise send the default, and so override the settings of a model to continue training.
    """
    default = field.pop("default", None)
    if default not in (None, [], {}):
        field["description"] = f"{field.get('description', '')} Default: {json.dumps(default)}.".strip()


def _reachable_schemas(start: object, schemas: Json) -> set[str]:
    """Return the names of the schemas that `start` refers to, directly or through others."""
    found: set[str] = set()
    while fresh := set(re.findall(r'"#/components/schemas/(.*?)"', json.dumps(start))) - found:
        found |= fresh
        start = [schemas[name] for name in fresh]
    return found
