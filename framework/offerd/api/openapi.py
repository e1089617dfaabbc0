"""The OpenAPI document, from the same models that check requests and encode replies."""

import inspect
import re
from typing import Any

import msgspec
from pydantic.json_schema import models_json_schema

from offerd.hosts.framework import VERSION
from offerd.hosts.operation import Operation

Json = dict[str, Any]
_TEXT = {"type": "string"}
_OTHER_ROUTES = {
    "/healthz": ("Whether the daemon answers", "application/json", False),
    "/readyz": ("200 while the daemon leads and is subscribed, else 503", "application/json", False),
    "/metrics": ("Prometheus metrics", "text/plain", True),
    "/openapi.json": ("This document", "application/json", True),
}


def openapi(operations: list[Operation]) -> Json:
    # Requests and replies have types of the same name, so the requests' get a prefix.
    _, requests = models_json_schema(
        [(operation.request, "validation") for operation in operations],
        ref_template="#/components/schemas/request.{model}",
    )
    replies, reply_schemas = msgspec.json.schema_components(
        [operation.reply for operation in operations], ref_template="#/components/schemas/{name}"
    )
    paths: dict[str, Json] = {
        path: {
            "get": {"summary": summary, "responses": {"200": _content({}, media_type, "Success")}}
            | ({} if needs_token else {"security": []})
        }
        for path, (summary, media_type, needs_token) in _OTHER_ROUTES.items()
    }
    for operation, reply in zip(operations, replies, strict=True):
        request = requests["$defs"].pop(operation.request.__name__)
        paths.setdefault(operation.path, {})[operation.method.lower()] = _entry(operation, request, reply)
    schemas = {f"request.{name}": schema for name, schema in requests["$defs"].items()}
    return {
        "openapi": "3.1.0",
        "info": {"title": "offerd", "version": VERSION},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": schemas | reply_schemas | {"Error": _error()},
        },
    }


def _entry(operation: Operation, request: Json, reply: Json) -> Json:
    summary, _, description = (inspect.getdoc(operation.function) or "").partition("\n")
    properties, required = request["properties"], request.pop("required", [])
    in_path = re.findall(r"{(\w+)}", operation.path)
    outside_body = in_path if operation.has_body else list(properties)
    parameters = [
        {
            "name": name,
            "in": "path" if name in in_path else "query",
            "required": name in required,
            "schema": properties.pop(name),
        }
        for name in outside_body
    ]
    failure = _error(*operation.errors.values()) if operation.errors else {"$ref": "#/components/schemas/Error"}
    entry: Json = {
        "operationId": operation.name,
        "summary": summary,
        "description": description.strip(),
        "parameters": parameters,
        "responses": {
            "200": _content(reply, "application/x-ndjson" if operation.streams else "application/json", "Success"),
            "default": _content(failure, "application/json", "Failure"),
        },
    }
    if properties:
        request["required"] = [name for name in required if name in properties]
        entry["requestBody"] = _content(request, "application/json", "") | {"required": bool(request["required"])}
    return entry


def _error(*variants: str) -> Json:
    variant = {"type": "object", "required": ["message"], "properties": {"message": _TEXT}}
    properties = {"code": _TEXT, "message": _TEXT} | dict.fromkeys(variants, variant)
    error = {"type": "object", "required": ["code", "message"], "properties": properties}
    return {"type": "object", "required": ["error"], "properties": {"error": error}}


def _content(schema: Json, media_type: str, description: str) -> Json:
    return {"description": description, "content": {media_type: {"schema": schema}}}
