"""Checks manifests against Kubernetes' own schema, offline, and prints their objects as JSON.

Usage: validate_manifests.py FILE...
"""

import json
import sys
from pathlib import Path

import kubernetes_validate
import yaml

# The first release in which every field that the manifests use is stable.
VERSION = "1.33"


def main() -> None:
    objects = [found for path in sys.argv[1:] for found in yaml.safe_load_all(Path(path).read_text())]
    for found in objects:
        kubernetes_validate.validate(found, VERSION, strict=True)
    json.dump(objects, sys.stdout)


if __name__ == "__main__":
    main()
