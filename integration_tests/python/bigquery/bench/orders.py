"""The benchmark's table: the columns and values of data/orders.sql, in BigQuery's types."""

import json
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from hashlib import md5
from typing import Any, NamedTuple

import pyarrow as pa


class Column(NamedTuple):
    name: str
    kind: str
    mode: str = "REQUIRED"


COLUMNS = [
    Column("id", "INTEGER"),
    Column("customer_id", "INTEGER"),
    Column("order_uuid", "STRING"),
    Column("status", "STRING"),
    Column("description", "STRING"),
    Column("amount", "NUMERIC"),
    Column("weight", "FLOAT"),
    Column("is_gift", "BOOLEAN"),
    Column("order_date", "DATE"),
    Column("updated_at", "TIMESTAMP"),
    Column("attrs", "JSON"),
    Column("note", "STRING", "NULLABLE"),
]

# How the Storage Read API encodes each type, in Avro and in Arrow.
TYPES: dict[str, tuple[Any, Any]] = {
    "INTEGER": ("long", pa.int64()),
    "STRING": ("string", pa.string()),
    "NUMERIC": (
        {"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 9},
        pa.decimal128(38, 9),
    ),
    "FLOAT": ("double", pa.float64()),
    "BOOLEAN": ("boolean", pa.bool_()),
    "DATE": ({"type": "int", "logicalType": "date"}, pa.date32()),
    "TIMESTAMP": ({"type": "long", "logicalType": "timestamp-micros"}, pa.timestamp("us", "UTC")),
    "JSON": ({"type": "string", "sqlType": "JSON"}, pa.string()),
}

AVRO_SCHEMA = {
    "type": "record",
    "name": "__root__",
    "fields": [
        {"name": name, "type": TYPES[kind][0] if mode == "REQUIRED" else ["null", TYPES[kind][0]]}
        for name, kind, mode in COLUMNS
    ],
}
ARROW_SCHEMA = pa.schema(pa.field(name, TYPES[kind][1], mode != "REQUIRED") for name, kind, mode in COLUMNS)

REMARKS = {
    0: 'said "leave at the door", C:\\dock',
    1: "café Zürich 東京 🚚 express parcel",
    2: "it's two lines\nand a\ttab here",
}


def row(n: int) -> dict[str, object]:
    def digest(salt: str) -> str:
        return md5(f"{salt}{n}".encode()).hexdigest()

    key = digest("u")
    remark = REMARKS.get(n % 10, "standard delivery to front desk")
    attrs = {
        "channel": ["web", "app", "store"][n % 3],
        "items": 1 + n % 9,
        "tags": [f"t{n % 17}", f"t{n % 31}"],
    }
    return {
        "id": n,
        "customer_id": n * 7919 % 100_000,
        "order_uuid": "-".join([key[:8], key[8:12], key[12:16], key[16:20], key[20:]]),
        "status": ["new", "paid", "shipped", "delivered", "returned"][n % 5],
        "description": f"Order {n} {digest('a')} {remark} {digest('b')[:22]}",
        "amount": Decimal(n * 104729 % 10_000_000) / 100,
        "weight": n * 15485863 % 1000003 / 997,
        "is_gift": n % 7 == 0,
        "order_date": date(2023, 1, 1) + timedelta(days=n % 730),
        "updated_at": datetime(2024, 1, 1, tzinfo=timezone.utc) + timedelta(microseconds=n * 1_000_123),
        "attrs": json.dumps(attrs, separators=(",", ":")),
        "note": f"note {digest('n')[:12]}" if n % 4 == 0 else None,
    }
