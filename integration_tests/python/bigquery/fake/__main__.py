"""Runs any number of fakes, since starting Python is slow.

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


def obey(name: str, command: str, arguments: Json) -> object:
    if command == "start":
        world = World()
        certificates = Path(arguments["certificates"]) if arguments["certificates"] else None
        api, reader = rest.Server(world, certificates), storage.Server(world, certificates)
        servers, addresses = [api], {"api_endpoint": api.url, "storage_endpoint": reader.url}
        if certificates:
            login, metadata = rest.Server(world, certificates), rest.Server(world, None)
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
        print(json.dumps({"result": obey(*json.loads(line))}), flush=True)
    except Exception:
        print(json.dumps({"error": traceback.format_exc()}), flush=True)
# Without waiting for the servers' threads.
os._exit(0)
