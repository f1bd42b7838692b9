"""Checks a connector's output against Airbyte's protocol models.

Usage: validate_messages.py < OUTPUT

Records are also checked against their stream's schema, so a CATALOG must come before them.
Prints a JSON count of the messages by type, or exits with the first faulty line.
"""

import json
import sys
from collections import Counter
from collections.abc import Iterable

from airbyte_protocol.models import AirbyteMessage
from jsonschema import Draft7Validator, SchemaError, ValidationError
from pydantic import BaseModel

PAYLOADS = {"CONNECTION_STATUS": "connectionStatus"}
# The models whose fields are the connector's own.
OPAQUE_MODELS = {"AirbyteStateBlob"}
# The protocol allows further fields, and these are the ones that Tidemark adds.
ADDED_FIELDS = {"AirbyteRecordMessageMetaChange": {"value"}}

Schemas = dict[tuple[str | None, str], Draft7Validator]


def reject_unknown_fields(value: object) -> None:
    """The models allow extra fields, so a misspelt optional one would otherwise pass."""
    if isinstance(value, list):
        for item in value:
            reject_unknown_fields(item)
    elif isinstance(value, BaseModel) and type(value).__name__ not in OPAQUE_MODELS:
        model = type(value).__name__
        if unknown := set(value.model_extra or ()) - ADDED_FIELDS.get(model, set()):
            raise ValueError(f"{model} has no field {sorted(unknown)}")
        for _, field in value:
            reject_unknown_fields(field)


def validate(line: bytes, schemas: Schemas) -> str:
    """Returns the type of the message on this line, and remembers the schemas of a CATALOG."""
    message = AirbyteMessage.model_validate_json(line, strict=True)
    kind: str = message.type.value
    if getattr(message, PAYLOADS.get(kind, kind.lower())) is None:
        raise ValueError(f"{kind} message without its payload")
    reject_unknown_fields(message)

    if message.spec:
        Draft7Validator.check_schema(message.spec.connectionSpecification)
    if message.catalog:
        for stream in message.catalog.streams:
            Draft7Validator.check_schema(stream.json_schema)
            schemas[stream.namespace, stream.name] = Draft7Validator(stream.json_schema)
    if record := message.record:
        if (record.namespace, record.stream) not in schemas:
            raise ValueError("record of a stream that is not in the catalog")
        schemas[record.namespace, record.stream].validate(record.data)
    return kind


def count_valid(lines: Iterable[bytes]) -> Counter[str]:
    schemas: Schemas = {}
    counts: Counter[str] = Counter()
    for number, line in enumerate(lines, start=1):
        try:
            counts[validate(line, schemas)] += 1
        except (ValueError, SchemaError, ValidationError) as error:
            sys.exit(f"line {number}: {error}\n{line[:500].decode(errors='replace')}")
    return counts


if __name__ == "__main__":
    print(json.dumps(count_valid(sys.stdin.buffer)))
