"""A destination built on Airbyte's CDK. At each state it appends "STREAM ID" lines to the config's `path`."""

import logging
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from airbyte_cdk.destinations import Destination
from airbyte_cdk.models import (
    AirbyteConnectionStatus,
    AirbyteMessage,
    ConfiguredAirbyteCatalog,
    ConnectorSpecification,
    Status,
    Type,
)


class Lines(Destination):  # type: ignore[misc]
    def spec(self, logger: logging.Logger) -> ConnectorSpecification:
        return ConnectorSpecification(connectionSpecification={"type": "object", "required": ["path"]})

    def check(self, logger: logging.Logger, config: Mapping[str, Any]) -> AirbyteConnectionStatus:
        return AirbyteConnectionStatus(status=Status.SUCCEEDED)

    def write(
        self,
        config: Mapping[str, Any],
        configured_catalog: ConfiguredAirbyteCatalog,
        input_messages: Iterable[AirbyteMessage],
    ) -> Iterable[AirbyteMessage]:
        pending: list[str] = []
        for message in input_messages:
            if message.record:
                pending.append(f"{message.record.stream} {message.record.data['id']}\n")
            elif message.type == Type.STATE:
                with Path(config["path"]).open("a") as file:
                    file.writelines(pending)
                pending.clear()
                yield message


if __name__ == "__main__":
    Lines().run(sys.argv[1:])
