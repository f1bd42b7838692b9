"""Runs real dbt on a project through a series of edits, and keeps the files that dbt writes at each step.

Usage: write_artifacts.py PROJECT FOLDER

FOLDER gets one NAME.json for each step. dbt is slow to start, so one process takes all steps.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

RAW = """
CREATE SCHEMA raw;
CREATE TABLE raw.shop_orders AS SELECT 1 AS id, 'DE' AS country, 250 AS amount, true AS is_gift;
COMMENT ON COLUMN raw.shop_orders.is_gift IS 'Wrapped'
"""


def dbt(command: str) -> None:
    from dbt.cli.main import dbtRunner

    result = dbtRunner().invoke([*command.split(), "--quiet", "--no-version-check"])
    if not result.success:
        sys.exit(f"dbt {command} failed: {result.exception}")


def replace(path: str, old: str, new: str) -> None:
    Path(path).write_bytes(Path(path).read_bytes().replace(old.encode(), new.encode()))


def take_steps(folder: Path) -> None:
    import duckdb

    def keep(name: str, artifact: str = "manifest") -> None:
        shutil.copy(f"target/{artifact}.json", folder / f"{name}.json")

    dbt("parse")
    keep("parsed")
    dbt("parse --no-partial-parse")
    keep("parsed_again")

    with duckdb.connect("warehouse.duckdb") as warehouse:
        warehouse.execute(RAW)
    dbt("build --exclude-resource-type test --exclude-resource-type unit_test")
    keep("run_results", "run_results")
    dbt("docs generate")
    keep("compiled")
    keep("catalog", "catalog")

    Path("models/marts").mkdir()
    Path("models/revenue.sql").rename("models/marts/revenue.sql")
    dbt("parse")
    keep("moved")
    Path("models/marts/revenue.sql").rename("models/revenue.sql")

    Path("models/legacy.sql").unlink()
    Path("models/refunds.sql").write_text("select * from {{ ref('stg_orders') }} where amount < 0")
    replace("models/stg_orders.sql", "select", "select distinct")
    replace("models/schema.yml", "ISO 3166", "ISO 3166-1")
    replace("models/schema.yml", "severity: warn", "severity: error")
    dbt("parse")
    keep("edited")

    # dbt_mesh.py offers this model.
    Path("models/margins.sql").write_text("select * from {{ ref('core', 'costs') }}, {{ ref('orders') }}")
    dbt("parse")
    keep("meshed")
    dbt("parse --no-partial-parse")
    keep("meshed_again")


def main() -> None:
    project, folder = (Path(argument).absolute() for argument in sys.argv[1:])
    sys.dont_write_bytecode = True
    os.environ.update(DO_NOT_TRACK="1", DBT_SEND_ANONYMOUS_USAGE_STATS="false")
    with tempfile.TemporaryDirectory() as copy:
        shutil.copytree(project, copy, dirs_exist_ok=True)
        os.chdir(copy)
        take_steps(folder)


if __name__ == "__main__":
    main()
