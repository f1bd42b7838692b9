"""Writes the replayed table as JSON lines with Google's client. Usage: python -m bench.baseline PORT

Arrow is quicker than Avro here, and quicker still when it formats times and decimals itself. More streams
on threads gain nothing, since the time goes to Python objects.
"""

import json
import sys

import grpc
import pyarrow as pa
from google.cloud.bigquery_storage_v1 import BigQueryReadClient, types
from google.cloud.bigquery_storage_v1.services.big_query_read.transports import BigQueryReadGrpcTransport


def for_json(field: pa.Field) -> pa.Field:
    needs_text = pa.types.is_temporal(field.type) or pa.types.is_decimal(field.type)
    return field.with_type(pa.string()) if needs_text else field


def main(port: str) -> None:
    # Given a channel, the client looks for no credentials and sends none.
    channel = grpc.insecure_channel(f"127.0.0.1:{port}")
    client = BigQueryReadClient(transport=BigQueryReadGrpcTransport(channel=channel))
    table = "projects/bench/datasets/shop/tables/orders"
    wanted = types.ReadSession(table=table, data_format=types.DataFormat.ARROW)
    session = client.create_read_session(parent="projects/bench", read_session=wanted, max_stream_count=1)
    encode = json.JSONEncoder(check_circular=False).encode
    for page in client.read_rows(session.streams[0].name).rows(session).pages:
        batch = page.to_arrow()
        rows = batch.cast(pa.schema(map(for_json, batch.schema))).to_pylist()
        print("\n".join(map(encode, rows)))


if __name__ == "__main__":
    main(sys.argv[1])
