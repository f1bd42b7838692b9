"""The content of one fake. Tests call the methods under "Commands"."""

import threading
import time
from dataclasses import dataclass, field
from typing import Any

from .errors import Json, Refusal

PROJECT = "acme"
DAY = 86_400
# Where the results of queries are cached.
ANONYMOUS_DATASET = "_3f0c8e5b7a1d4c6e9b2a8d7f5e4c3b1a0d9e8f7c"


@dataclass
class Table:
    metadata: Json
    # Each version's start time in microseconds, and its rows.
    versions: list[tuple[int, list[Json]]]
    # Rows of INFORMATION_SCHEMA.PARTITIONS.
    partitions: list[Json] = field(default_factory=list)

    @property
    def fields(self) -> list[Json]:
        return list(self.metadata.get("schema", {}).get("fields", []))

    def rows(self, snapshot: int | None = None) -> list[Json]:
        return [rows for since, rows in self.versions if snapshot is None or since <= snapshot][-1]

    def resource(self) -> Json:
        count = len(self.rows()) if self.metadata["type"] == "TABLE" else 0
        return {"numRows": str(count), "numBytes": str(count * 8 * len(self.fields)), **self.metadata}


@dataclass
class Settings:
    deny_jobs: bool = False
    deny_sessions: bool = False
    # The only project in which jobs and sessions may be made.
    billing_project: str | None = None
    # The most datasets, tables or rows in a REST reply.
    page_size: int = 100_000
    # How often a job is reported as running.
    slow_polls: int = 0
    # The most rows that a query without a destination table may return.
    response_limit: int = 1_000_000
    rows_per_stream: int = 1000
    rows_per_block: int = 100
    token_lifetime: int = 3600
    # The only principal that has any role.
    only_principal: str | None = None
    # Which replies lack their last item while their count includes it: "tables", "rows" or "session rows".
    withheld: list[str] = field(default_factory=list)
    # What is added to the `row_count` of each block.
    row_count_error: int = 0


class World:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.settings = Settings()
        self.datasets: dict[str, Json] = {}
        self.tables: dict[tuple[str, str, str], Table] = {}
        self.jobs: dict[str, Json] = {}
        self.streams: dict[str, Any] = {}
        # The job that each `requestId` started.
        self.request_jobs: dict[str, Json] = {}
        # The principal and the scope of each access token.
        self.tokens: dict[str, tuple[str, str]] = {}
        self.triggers: list[Json] = []
        self.log: list[Json] = []
        self.mismatches: list[str] = []
        # How many seconds the server's clock is ahead of the real one.
        self.ahead = 0

    def now(self) -> int:
        """The server's clock, in microseconds."""
        return int((time.time() + self.ahead) * 1e6)

    def table(self, project: str, dataset: str, name: str) -> Table:
        if (project, dataset, name) not in self.tables:
            raise Refusal("notFound", f"Not found: Table {project}:{dataset}.{name}")
        return self.tables[project, dataset, name]

    def dataset(self, project: str, name: str) -> Json:
        if project != PROJECT or name not in self.datasets:
            raise Refusal("notFound", f"Not found: Dataset {project}:{name}")
        return self.datasets[name]

    def require(self, permission: str, project: str, denied: bool) -> None:
        if denied or self.settings.billing_project not in (None, project):
            lack = f"User does not have {permission} permission in project {project}."
            raise Refusal("accessDenied", f"Access Denied: Project {project}: {lack}")

    def delivered(self, kind: str, items: list[Json]) -> list[Json]:
        return items[:-1] if kind in self.settings.withheld else items

    def fire(self, method: str, request: object) -> None:
        """Runs the triggers that wait for this request."""
        for trigger in self.triggers:
            if trigger["method"] != method or trigger.get("containing", "") not in str(request):
                continue
            trigger["seen"] = trigger.get("seen", 0) + 1
            if 0 < trigger["seen"] - trigger.get("skip", 0) <= trigger.get("times", 1):
                if "reason" in trigger:
                    message = trigger.get("message", f"Failed: {trigger['reason']}")
                    raise Refusal(trigger["reason"], message, trigger.get("retry_ms"))
                self.run(*trigger["run"])

    def run(self, command: str, arguments: Json) -> object:
        with self.lock:
            return getattr(self, command)(**arguments)

    # Commands

    def configure(self, **settings: object) -> None:
        self.settings = Settings(**{**vars(self.settings), **settings})

    def put_dataset(self, name: str, metadata: Json) -> None:
        reference = {"projectId": PROJECT, "datasetId": name}
        identity = {"kind": "bigquery#dataset", "id": f"{PROJECT}:{name}", "datasetReference": reference}
        self.datasets[name] = {**identity, "location": "US", **self.days_old(), **metadata}

    def put_table(self, name: str, metadata: Json, rows: list[Json]) -> None:
        dataset, table = name.split(".")
        if dataset not in self.datasets:
            self.put_dataset(dataset, {})
        self.store({"projectId": PROJECT, "datasetId": dataset, "tableId": table}, metadata, rows)

    def insert(self, name: str, rows: list[Json], metadata: Json) -> None:
        """Also advances the clock by some seconds, because clients know the clock only to the second."""
        table = self.table(PROJECT, *name.split("."))
        self.ahead += 2
        table.versions.append((self.now(), table.rows() + rows))
        table.metadata |= {"lastModifiedTime": str(self.now() // 1000), **metadata}
        self.ahead += 2

    def put_partitions(self, name: str, partitions: list[Json]) -> None:
        self.table(PROJECT, *name.split(".")).partitions = partitions

    def advance(self, seconds: int) -> None:
        self.ahead += seconds

    def stall(self, seconds: int) -> None:
        """Blocks every call, while connections still answer pings."""
        time.sleep(seconds)

    def expire_tokens(self) -> None:
        self.tokens.clear()

    def expire_sessions(self) -> None:
        self.streams = dict.fromkeys(self.streams)

    def add_trigger(self, **trigger: object) -> None:
        self.triggers.append(trigger)

    def requests(self) -> list[Json]:
        return self.log

    def forget_requests(self) -> None:
        self.log = []

    def store(self, reference: Json, metadata: Json, rows: list[Json]) -> None:
        project, dataset, name = (reference[key] for key in ("projectId", "datasetId", "tableId"))
        identity = {
            "kind": "bigquery#table",
            "id": f"{project}:{dataset}.{name}",
            "tableReference": reference,
        }
        location = self.datasets.get(dataset, {}).get("location", "US")
        metadata = {**identity, "type": "TABLE", "location": location, **self.days_old(), **metadata}
        self.tables[project, dataset, name] = Table(metadata, [(0, rows)])

    def days_old(self) -> Json:
        return dict.fromkeys(["creationTime", "lastModifiedTime"], str(self.now() // 1000 - 2 * DAY * 1000))
