"""Runs any number of fakes in one process, because starting Python is slow.

Each line of stdin is `[fake, command, arguments]`, and is answered by a line of stdout.
"""

import json
import os
import sys
import threading
import traceback
from pathlib import Path

from . import rest, storage
from .errors import Json
from .world import World

FAKES: dict[str, tuple[World, list[rest.Server], storage.Server]] = {}


def run_command(name: str, command: str, arguments: Json) -> object:
    if command == "start":
        world = World()
        certificates = Path(arguments["certificates"]) if arguments["certificates"] else None
        api = rest.Server(world, certificates)
        reader = storage.Server(world, certificates)
        servers = [api]
        addresses = {"api_endpoint": api.url, "storage_endpoint": reader.url}
        if certificates:
            login = rest.Server(world, certificates)
            metadata = rest.Server(world, None)
            servers += [login, metadata]
            addresses |= {"login": login.url, "metadata": metadata.url}
        FAKES[name] = (world, servers, reader)
        return addresses
    if command == "stop":
        world, servers, reader = FAKES.pop(name)
        for server in servers:
            threading.Thread(target=server.shutdown).start()
        reader.server.stop(None)
        return world.mismatches
    return FAKES[name][0].run(command, arguments)


for line in sys.stdin:
    try:
        print(json.dumps({"result": run_command(*json.loads(line))}), flush=True)
    except Exception:
        print(json.dumps({"error": traceback.format_exc()}), flush=True)
# Exits without waiting for the servers' threads.
os._exit(0)
