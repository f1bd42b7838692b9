"""Schemas and rows as the Storage Read API sends them."""

import base64
import io
import re
from decimal import Context, Decimal
from typing import Any

import fastavro

from .errors import Json, Mismatch, Refusal
from .values import days, micros, moment

TYPES: dict[str, Any] = {
    "BIGNUMERIC": {"type": "bytes", "logicalType": "decimal", "precision": 77, "scale": 38},
    "BOOLEAN": "boolean",
    "BYTES": "bytes",
    "DATE": {"type": "int", "logicalType": "date"},
    "DATETIME": {"type": "string", "logicalType": "datetime"},
    "FLOAT": "double",
    "GEOGRAPHY": {"type": "string", "sqlType": "GEOGRAPHY"},
    "INTEGER": "long",
    "JSON": {"type": "string", "sqlType": "JSON"},
    "NUMERIC": {"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 9},
    "STRING": "string",
    "TIME": {"type": "long", "logicalType": "time-micros"},
    "TIMESTAMP": {"type": "long", "logicalType": "timestamp-micros"},
}


class Encoder:
    def __init__(self, fields: list[Json], display_names: bool) -> None:
        self.fields = fields
        self.display_names = display_names
        self.ranges: set[str] = set()
        self.records = 0
        self.schema = self.record("__root__", fields)
        self.parsed = fastavro.parse_schema(self.schema)

    def encode(self, rows: list[Json]) -> bytes:
        block = io.BytesIO()
        for row in rows:
            fastavro.schemaless_writer(block, self.parsed, record_value(self.fields, row))
        return block.getvalue()

    def record(self, name: str, fields: list[Json]) -> Json:
        entries = []
        for index, field in enumerate(fields):
            entry = {"name": avro_name(index, field), "type": self.with_mode(field)}
            if self.display_names:
                entry["displayName"] = field["name"]
            elif entry["name"] != field["name"]:
                raise Refusal("invalid", f"Illegal field name for Avro: {field['name']}")
            entries.append(entry)
        return {"type": "record", "name": name, "fields": entries}

    def with_mode(self, field: Json) -> object:
        kind = self.kind(field)
        modes = {"REPEATED": {"type": "array", "items": kind}, "REQUIRED": kind, "NULLABLE": ["null", kind]}
        return modes[field.get("mode", "NULLABLE")]

    def kind(self, field: Json) -> object:
        if field["type"] == "RECORD":
            self.records += 1
            return self.record(f"__s_{self.records}", field["fields"])
        if field["type"] == "RANGE":
            element = field["rangeElementType"]["type"]
            name = f"RANGE_{element}"
            # Avro defines a name once, and then refers to it.
            if name in self.ranges:
                return f"google.sqlType.{name}"
            self.ranges.add(name)
            bounds = [{"name": bound, "type": ["null", TYPES[element]]} for bound in ("start", "end")]
            named = {"namespace": "google.sqlType", "name": name, "sqlType": "RANGE"}
            return {"type": "record", **named, "fields": bounds}
        if field["type"] not in TYPES:
            raise Mismatch(f"Google documents no Avro form of {field['type']}")
        return TYPES[field["type"]]


def avro_name(index: int, field: Json) -> str:
    name: str = field["name"]
    return name if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) else f"_placeholder_{index}"


def record_value(fields: list[Json], row: Json) -> Json:
    return {avro_name(i, field): avro_value(field, row.get(field["name"])) for i, field in enumerate(fields)}


def avro_value(field: Json, value: Any) -> object:  # noqa: ANN401
    if field.get("mode") == "REPEATED":
        return [avro_value({**field, "mode": "REQUIRED"}, item) for item in value or []]
    if value is None:
        return None
    match field["type"]:
        case "RECORD":
            return record_value(field["fields"], value)
        case "RANGE":
            start, end = (avro_value(field["rangeElementType"], bound) for bound in value)
            return {"start": start, "end": end}
        case "NUMERIC" | "BIGNUMERIC" as kind:
            unscaled = int(Decimal(value).scaleb(TYPES[kind]["scale"], Context(prec=100)))
            return unscaled.to_bytes(16 if kind == "NUMERIC" else 32, "big", signed=True)
        case "BYTES":
            return base64.b64decode(value)
        case "DATE":
            return days(value)
        case "DATETIME":
            return moment(value).isoformat()
        case "FLOAT":
            return float(value)
        case "TIME":
            return micros(f"1970-01-01 {value}")
        case "TIMESTAMP":
            return micros(value)
    return value
