"""Reads a sink's files as analysts do, and prints the rows as JSON lists of text.

With `--until FILE` it repeats the query until that file exists, and prints each distinct outcome or error.
"""

import argparse
import json
from pathlib import Path

import duckdb
import pyarrow.parquet


def query(sql: str) -> list[list[str | None]]:
    settings = {"autoinstall_known_extensions": False, "threads": 2}
    with duckdb.connect(config=settings) as connection:
        connection.execute("SET TimeZone = 'UTC'")
        rows = connection.sql(sql).select("COLUMNS(*)::VARCHAR").fetchall()
    return [list(row) for row in rows]


def query_until(sql: str, stop: Path) -> list[list[str]]:
    outcomes: set[str] = set()
    with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 2}) as connection:
        while not stop.exists():
            try:
                outcomes.add(str(connection.sql(sql).fetchall()))
            except duckdb.Error as error:
                outcomes.add(str(error))
            stop.with_suffix(".started").touch()
    return [[outcome] for outcome in sorted(outcomes)]


def arrow_columns(folder: str) -> list[list[str]]:
    """Each column's name, its type and its values."""
    table = pyarrow.parquet.read_table(folder)
    return [[field.name, str(field.type), str(table[field.name].to_pylist())] for field in table.schema]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--duckdb", metavar="SQL")
    parser.add_argument("--pyarrow", metavar="FOLDER")
    parser.add_argument("--until", type=Path)
    options = parser.parse_args()
    if options.pyarrow:
        print(json.dumps(arrow_columns(options.pyarrow)))
    elif options.until:
        print(json.dumps(query_until(options.duckdb, options.until)))
    else:
        print(json.dumps(query(options.duckdb)))


if __name__ == "__main__":
    main()
