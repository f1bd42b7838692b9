"""The views in which a dataset describes its tables."""

from .errors import Json, Refusal
from .world import Table, World

TYPE_NUMBERS = {"VIEW": 2, "MATERIALIZED_VIEW": 2, "EXTERNAL": 3}
TABLES = {
    **dict.fromkeys(["project_id", "dataset_id", "table_id"], "STRING"),
    **dict.fromkeys(["creation_time", "last_modified_time", "row_count", "size_bytes", "type"], "INTEGER"),
}
PARTITIONS = {
    **dict.fromkeys(["table_name", "partition_id"], "STRING"),
    "total_rows": "INTEGER",
    "last_modified_time": "TIMESTAMP",
}


def find(world: World, project: str, dataset: str, name: str) -> Table | None:
    if name not in ("__TABLES__", "INFORMATION_SCHEMA.PARTITIONS"):
        return None
    if dataset.startswith("_") and name != "__TABLES__":
        raise Refusal("invalid", f"Cannot use INFORMATION_SCHEMA with a hidden dataset: {dataset}")
    location = world.dataset(project, dataset)["location"]
    tables = {key[2]: table for key, table in world.tables.items() if key[:2] == (project, dataset)}
    if name == "__TABLES__":
        columns = TABLES
        rows = [summary(table.resource()) for table in tables.values()]
    else:
        columns = PARTITIONS
        rows = [{"table_name": key, **row} for key, table in tables.items() for row in table.partitions]
    fields = [{"name": column, "type": kind} for column, kind in columns.items()]
    return Table({"type": "VIEW", "location": location, "schema": {"fields": fields}}, [(0, rows)])


def summary(table: Json) -> Json:
    names = [table["tableReference"][key] for key in ("projectId", "datasetId", "tableId")]
    numbers = [int(table[key]) for key in ("creationTime", "lastModifiedTime", "numRows", "numBytes")]
    return dict(zip(TABLES, [*names, *numbers, TYPE_NUMBERS.get(table["type"], 1)], strict=True))
