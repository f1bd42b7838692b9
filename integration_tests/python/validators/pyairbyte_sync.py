"""Syncs one stream incrementally into DuckDB with PyAirbyte, which keeps the state between runs.

Usage: pyairbyte_sync.py EXECUTABLE STREAM [--cursor FIELD]

Reads config.json from the working folder and keeps its cache there. Prints, as JSON, how many records
this run received and the rows that the destination now holds.
"""

import argparse
import json
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path


def sync(executable: Path, stream: str, cursor: str | None) -> dict[str, object]:
    # PyAirbyte reads these on import: no telemetry, no connector registry, no files outside this folder.
    os.environ.update(
        DO_NOT_TRACK="1",
        AIRBYTE_OFFLINE_MODE="1",
        AIRBYTE_LOGGING_ROOT=str(Path("logs").absolute()),
        NO_LIVE_PROGRESS="1",
    )
    import airbyte

    config = json.loads(Path("config.json").read_text())
    source = airbyte.get_source(executable.name, local_executable=executable, config=config, streams=[stream])
    if cursor:
        source.set_cursor_key(stream, cursor)
    source.check()
    result = source.read(airbyte.new_local_cache("validator", cache_dir=Path("cache").absolute()))
    return {"received": result.processed_records, "rows": [dict(row) for row in result[stream]]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("executable", type=Path)
    parser.add_argument("stream")
    parser.add_argument("--cursor")
    args = parser.parse_args()
    with redirect_stdout(sys.stderr):
        summary = sync(args.executable, args.stream, args.cursor)
    print(json.dumps(summary, default=str))


if __name__ == "__main__":
    main()
