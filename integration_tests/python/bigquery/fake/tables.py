"""The REST methods of datasets, tables and their rows."""

from typing import TypeVar

from .discovery import DOCUMENT
from .errors import Json, Refusal
from .values import rest_row
from .world import PROJECT, Table, World

Item = TypeVar("Item")


def page(world: World, items: list[Item], parameters: Json, token: str) -> tuple[list[Item], Json]:
    start = int(parameters.get("pageToken", "").removeprefix("from/") or parameters.get("startIndex", 0))
    end = start + min(int(parameters.get("maxResults", len(items))), world.settings.page_size)
    return items[start:end], {token: f"from/{end}"} if end < len(items) else {}


def listing(world: World, schema: str, key: str, resources: list[Json], parameters: Json) -> Json:
    """Entries hold only some fields of a resource, and an empty list is left out."""
    kept = DOCUMENT["schemas"][schema]["properties"][key]["items"]["properties"].keys() - {"view"}
    found, more = page(world, resources, {"maxResults": 50, **parameters}, "nextPageToken")
    entries = [{name: value for name, value in entry.items() if name in kept} for entry in found]
    return {key: entries, **more} if entries else more


def addressed(world: World, parameters: Json) -> Table:
    return world.table(parameters["projectId"], parameters["datasetId"], parameters["tableId"])


def rows_page(world: World, table: Table, parameters: Json) -> Json:
    selected = parameters.get("selectedFields")
    fields = [field for field in table.fields if not selected or field["name"] in selected.split(",")]
    rows, more = page(world, world.delivered("rows", table.rows()), parameters, "pageToken")
    exact = parameters.get("formatOptions.useInt64Timestamp") == "true"
    cells = {"rows": [rest_row(fields, row, exact) for row in rows]} if rows else {}
    return {"totalRows": str(len(table.rows())), **cells, **more}


def list_datasets(world: World, parameters: Json, _: Json) -> Json:
    if parameters["projectId"] != PROJECT:
        raise Refusal("notFound", f"Not found: Project {parameters['projectId']}")
    shows_hidden = parameters.get("all") == "true"
    datasets = [dataset for name, dataset in world.datasets.items() if shows_hidden or name[0] != "_"]
    return listing(world, "DatasetList", "datasets", datasets, parameters)


def get_dataset(world: World, parameters: Json, _: Json) -> Json:
    return world.dataset(parameters["projectId"], parameters["datasetId"])


def list_tables(world: World, parameters: Json, body: Json) -> Json:
    get_dataset(world, parameters, body)
    owner = parameters["projectId"], parameters["datasetId"]
    tables = [table.metadata for key, table in world.tables.items() if key[:2] == owner]
    listed = listing(world, "TableList", "tables", world.delivered("tables", tables), parameters)
    return {**listed, "totalItems": len(tables)}


def get_table(world: World, parameters: Json, _: Json) -> Json:
    return addressed(world, parameters).resource()


def delete_table(world: World, parameters: Json, _: Json) -> Json:
    addressed(world, parameters)
    del world.tables[parameters["projectId"], parameters["datasetId"], parameters["tableId"]]
    return {}


def list_rows(world: World, parameters: Json, _: Json) -> Json:
    table = addressed(world, parameters)
    if table.metadata["type"] != "TABLE":
        raise Refusal("invalid", f"Cannot list a table of type {table.metadata['type']}.")
    return rows_page(world, table, parameters)
