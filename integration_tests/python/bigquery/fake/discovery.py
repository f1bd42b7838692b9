"""Validates REST requests and replies against Google's discovery document."""

import json
import re
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from .errors import Json, Mismatch

DOCUMENTS = Path(sysconfig.get_path("purelib"), "googleapiclient/discovery_cache/documents")
DOCUMENT = json.loads((DOCUMENTS / "bigquery.v2.json").read_text())
TYPES: dict[str, type | tuple[type, ...]] = {
    "any": object,
    "array": list,
    "boolean": bool,
    "integer": int,
    "number": (int, float),
    "object": dict,
    "string": str,
}


def routes() -> Iterator[tuple[re.Pattern[str], Json]]:
    for resource in DOCUMENT["resources"].values():
        for method in resource["methods"].values():
            path = re.sub(r"\{\+?(\w+)\}", r"(?P<\1>[^/]+)", method["path"])
            yield re.compile(f"{method['httpMethod']} /{DOCUMENT['servicePath']}{path}"), method


ROUTES = list(routes())


def check_request(verb: str, path: str, query: dict[str, str], body: object) -> tuple[Json, Json]:
    """The method that is called, and its parameters from both path and query."""
    found = [(match, method) for route, method in ROUTES if (match := route.fullmatch(f"{verb} {path}"))]
    if not found:
        raise Mismatch(f"no method is {verb} {path}")
    match, method = found[0]
    known = DOCUMENT["parameters"] | method["parameters"]
    for name, value in query.items():
        if known.get(name, {}).get("location") != "query":
            raise Mismatch(f"{method['id']} has no parameter {name}")
        check(known[name], value if known[name]["type"] == "string" else json.loads(value), name)
    if "request" in method:
        check(method["request"], body, method["id"])
    elif body:
        raise Mismatch(f"{method['id']} takes no body")
    return method, query | {name: unquote(value) for name, value in match.groupdict().items()}


def check(schema: Json, value: object, where: str) -> None:
    schema = DOCUMENT["schemas"][schema["$ref"]] if "$ref" in schema else schema
    if not isinstance(value, TYPES[schema["type"]]) or value not in schema.get("enum", [value]):
        raise Mismatch(f"{where} cannot be {value!r}")
    if "int" in schema.get("format", "") and not re.fullmatch(r"-?\d+", str(value)):
        raise Mismatch(f"{where} must be an integer, not {value!r}")
    if schema["type"] == "array" and isinstance(value, list):
        for item in value:
            check(schema["items"], item, f"{where}[]")
    if schema["type"] == "object" and isinstance(value, dict):
        for name, item in value.items():
            inner = schema.get("properties", {}).get(name, schema.get("additionalProperties"))
            if inner is None:
                raise Mismatch(f"{where} has no field {name}")
            if item is not None:
                check(inner, item, f"{where}.{name}")
