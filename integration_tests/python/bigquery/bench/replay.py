"""Serves one table from prepared Storage Read replies, so that its own CPU time hardly counts.

Usage: python -m bench.replay ROWS. Prints the REST and gRPC ports, and exits when stdin closes.
"""

import io
import json
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any

import fastavro
import grpc
import pyarrow as pa
from google.cloud.bigquery_storage_v1 import types

from . import orders

ROWS_PER_REPLY = 4000  # About 1 MB.
DISTINCT_REPLIES = 16
MAX_STREAMS = 4
DATASET = {"datasetReference": {"projectId": "bench", "datasetId": "shop"}, "location": "US"}


@cache
def reply(is_avro: bool, first: int, count: int) -> bytes:
    rows = [orders.row(n) for n in range(first, first + count)]
    response = types.ReadRowsResponse(row_count=count)
    if is_avro:
        encoded = io.BytesIO()
        schema = fastavro.parse_schema(orders.AVRO_SCHEMA)
        for row in rows:
            fastavro.schemaless_writer(encoded, schema, row)
        response.avro_rows.serialized_binary_rows = encoded.getvalue()
    else:
        batch = pa.RecordBatch.from_pylist(rows, orders.ARROW_SCHEMA)
        response.arrow_record_batch.serialized_record_batch = batch.serialize().to_pybytes()
    return bytes(types.ReadRowsResponse.serialize(response))


def create_session(request: types.CreateReadSessionRequest, context: grpc.ServicerContext) -> bytes:
    session = request.read_session
    names = [column.name for column in orders.COLUMNS]
    if session.read_options.row_restriction or list(session.read_options.selected_fields) not in ([], names):
        context.abort(grpc.StatusCode.INVALID_ARGUMENT, "Only the whole table is prepared")
    if session.data_format == types.DataFormat.AVRO:
        encoding = "avro"
        session.avro_schema.schema = json.dumps(orders.AVRO_SCHEMA)
    else:
        encoding = "arrow"
        session.arrow_schema.serialized_schema = orders.ARROW_SCHEMA.serialize().to_pybytes()
    count = min(request.max_stream_count or MAX_STREAMS, MAX_STREAMS)
    session.name = f"projects/bench/locations/us/sessions/{encoding}-{count}"
    session.streams = [types.ReadStream(name=f"{session.name}/streams/{n}") for n in range(count)]
    return bytes(types.ReadSession.serialize(session))


def serve_storage(rows: int) -> tuple[grpc.Server, int]:
    def read_rows(request: types.ReadRowsRequest, context: grpc.ServicerContext) -> Iterator[bytes]:
        if request.offset:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "A timed read must not break off")
        session, _, stream = request.read_stream.split("/")[-3:]
        encoding, streams = session.split("-")
        for first in range(0, rows, ROWS_PER_REPLY)[int(stream) :: int(streams)]:
            count = min(ROWS_PER_REPLY, rows - first)
            yield reply(encoding == "avro", first % (ROWS_PER_REPLY * DISTINCT_REPLIES), count)

    methods = {
        "CreateReadSession": grpc.unary_unary_rpc_method_handler(
            create_session, types.CreateReadSessionRequest.deserialize
        ),
        "ReadRows": grpc.unary_stream_rpc_method_handler(read_rows, types.ReadRowsRequest.deserialize),
    }
    service = grpc.method_handlers_generic_handler("google.cloud.bigquery.storage.v1.BigQueryRead", methods)
    server = grpc.server(ThreadPoolExecutor(MAX_STREAMS), [service])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    return server, port


def serve_rest(rows: int) -> int:
    table: dict[str, Any] = {
        "tableReference": {"projectId": "bench", "datasetId": "shop", "tableId": "orders"},
        "type": "TABLE",
        "location": "US",
        "numRows": str(rows),
        "schema": {
            "fields": [{"name": name, "type": kind, "mode": mode} for name, kind, mode in orders.COLUMNS]
        },
    }
    resources = {"shop": DATASET, "tables": {"tables": [table]}, "orders": table}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            resource = resources.get(self.path.partition("?")[0].rpartition("/")[2])
            body = json.dumps(resource).encode()
            self.send_response(200 if resource else 404)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port


if __name__ == "__main__":
    storage, storage_port = serve_storage(int(sys.argv[1]))
    print(serve_rest(int(sys.argv[1])), storage_port, flush=True)
    sys.stdin.read()
    storage.stop(None)
