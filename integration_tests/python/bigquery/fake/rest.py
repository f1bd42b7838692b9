"""Serves the REST API, the token endpoints and the metadata servers."""

import json
import ssl
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from . import discovery, jobs, machine, oauth, tables
from .errors import Json, Refusal
from .world import World

MACHINE_TOKEN = "/computeMetadata/v1/instance/service-accounts/default/token"
METHODS: dict[str, Callable[[World, Json, Json], Json]] = {
    "datasets.get": tables.get_dataset,
    "datasets.list": tables.list_datasets,
    "jobs.cancel": jobs.cancel,
    "jobs.get": jobs.get,
    "jobs.getQueryResults": jobs.results,
    "jobs.insert": jobs.insert,
    "jobs.query": jobs.query,
    "tabledata.list": tables.list_rows,
    "tables.delete": tables.delete_table,
    "tables.get": tables.get_table,
    "tables.list": tables.list_tables,
}


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, world: World, certificates: Path | None) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.world = world
        self.certificates = certificates
        self.url = f"{'https://localhost' if certificates else 'http://127.0.0.1'}:{self.server_port}"
        if certificates:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificates / "server.crt", certificates / "server.key")
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def handle(self) -> None:
        # Tests kill clients.
        with suppress(OSError):
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        pass

    def date_time_string(self, timestamp: float | None = None) -> str:
        return super().date_time_string(self.server.world.now() / 1e6)

    def serve(self) -> None:
        world = self.server.world
        text = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        try:
            with world.lock:
                status, reply = self.answer(world, text)
        except Refusal as refusal:
            status, reply = refusal.status, refusal.body()
        except Exception as error:
            world.mismatches.append(f"{self.command} {self.path} {text}\n{traceback.format_exc()}")
            status, reply = 400, Refusal("invalid", repr(error)).body()
        body = b"" if status == 204 else (reply if isinstance(reply, str) else json.dumps(reply)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_DELETE = do_GET = do_PATCH = do_POST = do_PUT = serve

    def answer(self, world: World, text: str) -> tuple[int, Json | str]:
        url = urlsplit(self.path)
        certificates = self.server.certificates
        if url.path == "/token" and certificates:
            certificate = (certificates / "client.crt").read_text()
            return oauth.grant(world, text, certificate, f"{self.server.url}/token")
        if url.path == "/sts" and certificates:
            return oauth.exchange(world, text, self.headers)
        if url.path.endswith(":generateAccessToken") and certificates:
            account = url.path.split("/")[-1].removesuffix(":generateAccessToken")
            return 200, oauth.impersonate(world, account, text, self.headers)
        if url.path == MACHINE_TOKEN and self.headers["Metadata-Flavor"] == "Google":
            return 200, oauth.issue(world, "machine", dict(parse_qsl(url.query))["scopes"])
        if url.path.startswith(("/latest/", "/identity")):
            return 200, machine.answer(self.command, url.path, self.headers)
        body = json.loads(text or "null")
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        method, parameters = discovery.check_request(self.command, url.path, query, body)
        name = method["id"].removeprefix("bigquery.")
        request = {"method": name, "parameters": parameters, "body": json.loads(text or "null")}
        world.log.append(request)
        world.fire(name, request)
        oauth.authenticate(world, self.headers.get("Authorization"), certificates is not None)
        reply = METHODS[name](world, parameters, body or {})
        world.fire(f"{name} reply", request)
        if "response" not in method:
            return 204, reply
        discovery.check(method["response"], reply, f"the reply to {name}")
        return 200, reply
