"""Runs dlt for `make bench-peers`: a discovery, or one incremental sync of a table into files or Postgres.

A sync into files prints the paths of the files that it wrote.
"""

import argparse
import json
import os
from pathlib import Path

import dlt
from dlt.sources.sql_database import sql_database, sql_table


def database_url(scheme: str, config: Path) -> str:
    return scheme + "://{username}:{password}@{host}:{port}/{database}".format(
        **json.loads(config.read_text())
    )


def discover(url: str) -> None:
    resources = sql_database(url, schema="public").resources
    streams = [
        {"tap_stream_id": name, "schema": table.compute_table_schema()} for name, table in resources.items()
    ]
    print(json.dumps({"streams": streams}))


def sync(url: str, options: argparse.Namespace) -> None:
    # The taps do not compress either. Parquet has a compression of its own.
    os.environ["DATA_WRITER__DISABLE_COMPRESSION"] = "true"
    # Each sync has an empty output folder, which dlt would take for a reset.
    os.environ["RESTORE_FROM_DESTINATION"] = "false"
    if options.warehouse:
        destination = dlt.destinations.postgres(database_url("postgresql", options.warehouse))
    else:
        destination = dlt.destinations.filesystem(str(options.output))
    pipeline = dlt.pipeline("peer", pipelines_dir=options.state, destination=destination, dataset_name="shop")
    cursor = dlt.sources.incremental(options.cursor)
    table = sql_table(url, table=options.table, backend=options.backend, incremental=cursor)
    # dlt loads CSV by COPY, which is its fastest way into Postgres.
    file_format = "csv" if options.warehouse else options.format
    pipeline.run(table, loader_file_format=file_format, write_disposition="append")
    if options.output:
        for path in (options.output / "shop" / options.table).glob("*"):
            print(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, required=True)
    parser.add_argument("--discover", action="store_true")
    parser.add_argument("--table")
    parser.add_argument("--cursor")
    parser.add_argument("--backend", default="sqlalchemy")
    parser.add_argument("--state")
    parser.add_argument("--output", type=Path)
    parser.add_argument("--format", default="jsonl")
    parser.add_argument("--warehouse", type=Path)
    options = parser.parse_args()
    url = database_url("postgresql+psycopg2", options.config)
    if options.discover:
        discover(url)
    else:
        sync(url, options)


if __name__ == "__main__":
    main()
