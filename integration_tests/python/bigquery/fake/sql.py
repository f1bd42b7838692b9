"""Runs a SELECT from one table. SQLite evaluates the expressions, with times as microseconds."""

import re
import sqlite3
from contextlib import closing
from dataclasses import dataclass

from . import schemata, system_views
from .errors import Json, Mismatch, Refusal
from .values import comparable
from .world import DAY, PROJECT, Table, World

SELECT = re.compile(
    r"\(?\s*SELECT (?P<columns>.+?) FROM (?P<table>(?:`[^`]+`|[\w.])+)(?: AS \w+)?"
    r"(?: FOR SYSTEM_TIME AS OF (?P<snapshot>.+?))?(?: WHERE (?P<condition>.+?))?(?: LIMIT (?P<limit>\d+))?",
    re.DOTALL,
)
CONSTANT = re.compile(r"CAST\('([^']*)' AS (\w+)\)|\b(DATE|DATETIME|TIMESTAMP) '([^']*)'")
SUBQUERY = re.compile(r"(?<=FROM )\((?P<query>SELECT .+?)\n\)(?= AS \w+)", re.DOTALL)
IDENTITIES = ["TIMESTAMP_MICROS", "UNIX_MICROS"]


@dataclass
class Result:
    fields: list[Json]
    rows: list[Json]
    bytes_scanned: int
    location: str | None


def run(world: World, query: str) -> Result:
    query = SUBQUERY.sub(lambda found: stored_result(world, found["query"]), query)
    first, *others = (select(world, part.strip()) for part in re.split(r"\sUNION ALL\s", query))
    names = [field["name"] for field in first.fields]
    for other in others:
        if other.location != first.location:
            raise Refusal("notFound", f"Not found: Dataset was not found in location {first.location}")
        first.rows += [dict(zip(names, row.values(), strict=True)) for row in other.rows]
    return first


def stored_result(world: World, query: str) -> str:
    """Puts a subquery's result in a hidden table, and returns that table's quoted name."""
    result = run(world, query)
    reference = {"projectId": PROJECT, "datasetId": "_subqueries", "tableId": "result"}
    world.put_dataset(reference["datasetId"], {})
    world.store(reference, {"schema": {"fields": result.fields}}, result.rows)
    return "`" + ".".join(reference.values()) + "`"


def select(world: World, query: str) -> Result:
    if query == "SELECT 1":
        return Result([{"name": "f0_", "type": "INTEGER"}], [{"f0_": 1}], 0, None)
    parts = SELECT.fullmatch(query)
    if not parts:
        raise Mismatch(f"the fake cannot run {query}")
    project, dataset, name = parts["table"].replace("`", "").split(".", 2)
    view = schemata.find(world, dataset, name) or system_views.find(world, project, dataset, name)
    table = view or world.table(project, dataset, name)
    snapshot = None
    if parts["snapshot"]:
        snapshot = int(str(evaluate([], [{}], [parts["snapshot"]], "")[0][1]))
    rows = rows_at(world, table, snapshot)
    require_partition_filter(table, parts["condition"] or "")

    known = {field["name"]: field for field in table.fields}
    items = list(known) if parts["columns"] == "*" else re.split(r",\s*(?![^()]*\))", parts["columns"])
    pairs = [(item.split(" AS ")[0], item.split(" AS ")[-1].strip("`")) for item in items]
    found = evaluate(table.fields, rows, [source for source, _ in pairs], parts["condition"] or "")
    found = found[: int(parts["limit"] or len(found))]
    fields: list[Json] = []
    results: list[Json] = [{} for _ in found]
    for index, (source, alias) in enumerate(pairs, start=1):
        column = known.get(source.strip("`"))
        computed = {"type": "STRING" if any(isinstance(row[index], str) for row in found) else "INTEGER"}
        fields.append({**(column or computed), "name": alias})
        for result, row in zip(results, found, strict=True):
            result[alias] = rows[int(str(row[0]))].get(column["name"]) if column else row[index]
    return Result(fields, results, scanned(table, fields), table.metadata["location"])


def scanned(table: Table, fields: list[Json]) -> int:
    size = int(table.resource()["numBytes"]) or len(table.rows()) * 8 * len(table.fields)
    return size * len(fields) // len(table.fields)


def rows_at(world: World, table: Table, snapshot: int | None) -> list[Json]:
    if snapshot is not None:
        if table.metadata["type"] in ("EXTERNAL", "MATERIALIZED_VIEW", "VIEW"):
            raise Refusal("invalid", "Time travel is supported only for tables")
        oldest = max(world.now() - 7 * DAY * 10**6, int(table.metadata["creationTime"]) * 1000)
        if not oldest <= snapshot <= world.now():
            raise Refusal("invalid", f"Invalid snapshot time {snapshot // 1000} for {table.metadata['id']}")
    return table.rows(snapshot)


def require_partition_filter(table: Table, condition: str) -> None:
    if not table.metadata.get("requirePartitionFilter"):
        return
    partitioning = table.metadata.get("timePartitioning") or table.metadata["rangePartitioning"]
    column = partitioning.get("field", "_PARTITIONTIME")
    if not bounds(condition, column):
        raise Refusal(
            "invalidQuery",
            f"Cannot query over table '{table.metadata['id']}' without a filter over column(s) '{column}' "
            "that can be used for partition elimination",
        )


def bounds(condition: str, column: str) -> bool:
    """Whether every alternative of a condition compares the column."""
    condition = condition.strip()
    for operator, combine in ((" OR ", all), (" AND ", any)):
        cuts = [found for found in re.finditer(operator, condition) if balanced(condition[: found.start()])]
        if cuts:
            halves = condition[: cuts[0].start()], condition[cuts[0].end() :]
            return combine(bounds(half, column) for half in halves)
    if condition.startswith("("):
        return bounds(condition[1:-1], column)
    return bool(re.match(rf"`?{column}`? ([<>=]|IS NULL|IN |BETWEEN )", condition))


def balanced(text: str) -> bool:
    return text.count("(") == text.count(")")


def evaluate(fields: list[Json], rows: list[Json], items: list[str], where: str) -> list[tuple[object, ...]]:
    """For each row that meets the condition, its index and then the items."""

    def constant(found: re.Match[str]) -> str:
        return repr(comparable(found[2] or found[3], found[1] if found[2] else found[4]))

    fields = [*fields, {"name": "_PARTITIONTIME", "type": "TIMESTAMP"}]
    with closing(sqlite3.connect(":memory:")) as database:
        for name in IDENTITIES:
            database.create_function(name, 1, lambda value: value)
        database.create_function("UNIX_MILLIS", 1, lambda value: value and value // 1000)
        database.create_function("TIMESTAMP_MILLIS", 1, lambda value: value and value * 1000)
        columns = ", ".join(f"`{field['name']}`" for field in fields)
        database.execute(f"CREATE TABLE t ({columns})")
        values = ([comparable(field["type"], row.get(field["name"])) for field in fields] for row in rows)
        database.executemany(f"INSERT INTO t VALUES ({', '.join('?' * len(fields))})", values)
        query = f"SELECT {', '.join(['rowid - 1', *items])} FROM t WHERE {where or 'TRUE'}"
        try:
            return database.execute(CONSTANT.sub(constant, query)).fetchall()
        except (sqlite3.OperationalError, ValueError) as error:
            raise Refusal("invalidQuery", f"Invalid query: {error}") from error
