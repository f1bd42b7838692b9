"""The view in which a region describes its datasets."""

from datetime import datetime, timezone

from .world import Table, World

TIMES = {"creation_time": "creationTime", "last_modified_time": "lastModifiedTime"}


def find(world: World, region: str, name: str) -> Table | None:
    if name != "INFORMATION_SCHEMA.SCHEMATA" or not region.startswith("region-"):
        return None
    location = region.removeprefix("region-").upper()
    rows = [
        {"schema_name": key, **{column: iso_time(dataset[field]) for column, field in TIMES.items()}}
        for key, dataset in world.datasets.items()
        if dataset["location"].upper() == location and not key.startswith("_")
    ]
    times = [{"name": column, "type": "TIMESTAMP"} for column in TIMES]
    fields = [{"name": "schema_name", "type": "STRING"}, *times]
    return Table({"type": "VIEW", "location": location, "schema": {"fields": fields}}, [(0, rows)])


def iso_time(milliseconds: str) -> str:
    return datetime.fromtimestamp(int(milliseconds) / 1000, timezone.utc).isoformat()
