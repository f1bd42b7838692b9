"""Serves the Storage Read API."""

import json
import traceback
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import grpc
from google.cloud.bigquery_storage_v1 import types
from google.rpc import error_details_pb2, status_pb2

from . import oauth, sql
from .avro import Encoder
from .errors import Json, Mismatch, Refusal
from .world import World


class Server:
    def __init__(self, world: World, certificates: Path | None) -> None:
        self.world = world
        self.tls = certificates is not None
        methods = {
            "CreateReadSession": grpc.unary_unary_rpc_method_handler(
                self.create_session, types.CreateReadSessionRequest.deserialize, types.ReadSession.serialize
            ),
            "ReadRows": grpc.unary_stream_rpc_method_handler(
                self.read_rows, types.ReadRowsRequest.deserialize, types.ReadRowsResponse.serialize
            ),
        }
        service = grpc.method_handlers_generic_handler(
            "google.cloud.bigquery.storage.v1.BigQueryRead", methods
        )
        self.server = grpc.server(ThreadPoolExecutor(32), handlers=[service])
        if certificates:
            pair = [(certificates / name).read_bytes() for name in ("server.key", "server.crt")]
            port = self.server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
            self.url = f"https://localhost:{port}"
        else:
            self.url = f"http://127.0.0.1:{self.server.add_insecure_port('127.0.0.1:0')}"
        self.server.start()

    @contextmanager
    def answering(self, context: grpc.ServicerContext) -> Iterator[None]:
        try:
            with self.world.lock:
                yield
        except Refusal as refusal:
            if refusal.retry_ms is not None:
                context.set_trailing_metadata([("grpc-status-details-bin", retry_details(refusal))])
            context.abort(grpc.StatusCode[refusal.code], str(refusal))
        except Exception as error:
            self.world.mismatches.append(traceback.format_exc())
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, repr(error))

    def admit(self, method: str, body: Json, route: str, context: grpc.ServicerContext) -> None:
        headers = dict(context.invocation_metadata())
        self.world.log.append({"method": method, "body": body})
        # Google finds the region of the data by this header.
        if unquote(headers.get("x-goog-request-params", "")) != route:
            raise Mismatch(f"x-goog-request-params must be {route}, in {headers}")
        self.world.fire(method, body)
        oauth.authenticate(self.world, headers.get("authorization"), self.tls)

    def create_session(
        self, request: types.CreateReadSessionRequest, context: grpc.ServicerContext
    ) -> types.ReadSession:
        with self.answering(context):
            body = json.loads(types.CreateReadSessionRequest.to_json(request))
            self.admit("CreateReadSession", body, f"read_session.table={request.read_session.table}", context)
            return open_session(self.world, request)

    def read_rows(
        self, request: types.ReadRowsRequest, context: grpc.ServicerContext
    ) -> Iterator[types.ReadRowsResponse]:
        name = request.read_stream
        world = self.world
        with self.answering(context):
            body = {"readStream": name, "offset": request.offset}
            self.admit("ReadRows", body, f"read_stream={name}", context)
            if world.streams[name] is None:
                raise Refusal("sessionExpired", f"there was an error operating on '{name}': session expired")
            encoder, rows = world.streams[name]
            if request.offset > len(rows):
                raise Mismatch(f"offset {request.offset} is past the end of {name}")
        for start in range(request.offset, len(rows), world.settings.rows_per_block):
            with self.answering(context):
                world.fire("block", name)
                block = rows[start : start + world.settings.rows_per_block]
                reply = types.ReadRowsResponse(row_count=len(block) + world.settings.row_count_error)
                reply.avro_rows = {"serialized_binary_rows": encoder.encode(block)}
                if start == request.offset:
                    reply.avro_schema = {"schema": json.dumps(encoder.schema)}
            yield reply


def retry_details(refusal: Refusal) -> bytes:
    info = error_details_pb2.RetryInfo()
    info.retry_delay.FromMilliseconds(refusal.retry_ms)
    status = status_pb2.Status(code=grpc.StatusCode[refusal.code].value[0], message=str(refusal))
    status.details.add().Pack(info)
    return bytes(status.SerializeToString())


def open_session(world: World, request: types.CreateReadSessionRequest) -> types.ReadSession:
    session = request.read_session
    options = session.read_options
    project = request.parent.removeprefix("projects/")
    world.require("bigquery.readsessions.create", project, world.settings.deny_sessions)
    if session.data_format != types.DataFormat.AVRO:
        raise Mismatch("the fake sends only Avro")
    table = world.table(*session.table.split("/")[1::2])
    if table.metadata["type"] in ("EXTERNAL", "MATERIALIZED_VIEW", "VIEW"):
        raise Refusal("invalid", "request failed: non-table entities cannot be read with the storage API")
    selected = set(options.selected_fields)
    if unknown := selected - {field["name"] for field in table.fields}:
        raise Refusal("invalid", f"The following selected fields do not exist in the table schema: {unknown}")
    # Fields come in the table's order, whatever the order in the request.
    fields = [field for field in table.fields if not selected or field["name"] in selected]
    encoder = Encoder(fields, options.avro_serialization_options.enable_display_name_attribute)

    snapshot = types.ReadSession.pb(session).table_modifiers.snapshot_time.ToMicroseconds()
    rows = sql.rows_at(world, table, snapshot or None)
    sql.require_partition_filter(table, options.row_restriction)
    if "SELECT" in options.row_restriction:
        raise Refusal("invalid", "request failed: Query error: subqueries are not supported")
    rows = [rows[int(str(row[0]))] for row in sql.evaluate(table.fields, rows, [], options.row_restriction)]
    rows = world.delivered("session rows", rows)

    name = f"projects/{project}/locations/{table.metadata['location'].lower()}/sessions/{uuid.uuid4().hex}"
    count = min(-(-len(rows) // world.settings.rows_per_stream), request.max_stream_count or 1000)
    streams = {f"{name}/streams/{index}": (encoder, rows[index::count]) for index in range(count)}
    world.streams |= streams
    return types.ReadSession(
        name=name,
        table=session.table,
        data_format=session.data_format,
        expire_time={"seconds": world.now() // 10**6 + 6 * 3600},
        avro_schema={"schema": json.dumps(encoder.schema)},
        streams=[{"name": stream} for stream in streams],
        estimated_total_bytes_scanned=sql.scanned(table, fields),
        estimated_row_count=len(rows),
    )
