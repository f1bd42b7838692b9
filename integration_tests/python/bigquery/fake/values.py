"""Values as tests write them (JSON, with times and decimals as text), and as REST sends them."""

from datetime import date, datetime, timedelta
from typing import Any

from .errors import Json

EPOCH = datetime(1970, 1, 1)


def moment(text: str) -> datetime:
    """A date, or a date and time in UTC."""
    text = text.removesuffix("Z").removesuffix(" UTC").removesuffix("+00:00").removesuffix("+00")
    whole, _, fraction = text.partition(".")
    if len(fraction) > 6:
        raise ValueError(f"more than six digits in {text}")
    return datetime.fromisoformat(whole) + timedelta(microseconds=int(fraction.ljust(6, "0")))


def micros(text: str) -> int:
    return (moment(text) - EPOCH) // timedelta(microseconds=1)


def days(text: str) -> int:
    return (date.fromisoformat(text) - EPOCH.date()).days


def comparable(kind: str, value: object) -> object:
    """What SQLite must hold to order a value as BigQuery does."""
    if value is None or isinstance(value, list | dict):
        return None
    if kind in ("DATE", "DATETIME", "TIMESTAMP"):
        return micros(str(value))
    if kind in ("INT64", "INTEGER"):
        return int(str(value))
    return float(str(value)) if kind in ("BIGNUMERIC", "FLOAT", "FLOAT64", "NUMERIC") else value


def rest_row(fields: list[Json], row: Json, int64_timestamps: bool) -> Json:
    def cell(field: Json, value: Any) -> object:  # noqa: ANN401
        if field.get("mode") == "REPEATED":
            return [{"v": cell({**field, "mode": "REQUIRED"}, item)} for item in value or []]
        if value is None:
            return None
        match field["type"]:
            case "RECORD":
                return rest_row(field["fields"], value, int64_timestamps)
            case "RANGE":
                start, end = (cell(field["rangeElementType"], bound) or "UNBOUNDED" for bound in value)
                return f"[{start}, {end})"
            case "TIMESTAMP":
                return str(micros(value)) if int64_timestamps else f"{micros(value) / 1e6:E}"
            case "DATETIME":
                return moment(value).isoformat()
            case "BOOLEAN":
                return str(value).lower()
        return str(value)

    return {"f": [{"v": cell(field, row.get(field["name"]))} for field in fields]}
