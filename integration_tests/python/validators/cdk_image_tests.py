"""Runs the image tests of Airbyte's CDK against a local image.

Usage: cdk_image_tests.py IMAGE:TAG NETWORK

The working folder holds config.json, which must work from the Docker network NETWORK, and
invalid_config.json, which `check` must refuse. Prints, as JSON, the names of the tests that passed.
"""

import json
import os
import shlex
import shutil
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pytest

SUITE = """
from airbyte_cdk.test.standard_tests.docker_base import DockerConnectorTestSuite as Suite

class TestImage(Suite):
    pass
"""


class Passed:
    """A pytest plugin. The suite skips what it cannot run, so its exit code alone proves little."""

    def __init__(self) -> None:
        self.names: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" and report.passed:
            self.names.append(report.nodeid.rpartition("::")[2])


def write_connector_folder(image: str) -> None:
    """Writes the files that the suite expects beside a connector. JSON is valid YAML."""
    repository, _, tag = image.rpartition(":")
    metadata = {"data": {"dockerRepository": repository, "dockerImageTag": tag}}
    valid = {"config_path": "config.json"}
    invalid = {"config_path": "invalid_config.json", "status": "failed"}
    sections = {
        "spec": {"tests": [valid]},
        "connection": {"tests": [valid | {"status": "succeed"}, invalid]},
        "discovery": {"tests": [valid]},
        "basic_read": {"tests": [valid]},
    }
    Path("metadata.yaml").write_text(json.dumps(metadata))
    Path("acceptance-test-config.yml").write_text(json.dumps({"acceptance_tests": sections}))
    Path("test_image.py").write_text(SUITE)


def run_containers_on(network: str) -> None:
    """The suite has no network option, so a `docker` earlier on PATH adds one."""
    docker = shlex.quote(shutil.which("docker") or sys.exit("docker is not on PATH"))
    wrapper = Path("bin/docker").absolute()
    wrapper.parent.mkdir(exist_ok=True)
    wrapper.write_text(
        "#!/bin/sh\n"
        f'if [ "$1" = run ]; then shift; set -- run --network {shlex.quote(network)} "$@"; fi\n'
        f'exec {docker} "$@"\n'
    )
    wrapper.chmod(0o755)
    os.environ["PATH"] = f"{wrapper.parent}{os.pathsep}{os.environ['PATH']}"


def main() -> int:
    image, network = sys.argv[1:]
    os.environ.update(DO_NOT_TRACK="1", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    # The suite mounts files that it writes into a container that runs as another user.
    os.umask(0o022)
    write_connector_folder(image)
    run_containers_on(network)

    passed = Passed()
    arguments = [
        "test_image.py",
        "-pairbyte_cdk.test.standard_tests.pytest_hooks",
        # The compatibility test downloads the spec of Airbyte's own connector of this name.
        "-kTestImage and not backward_compat",
        f"--connector-image={image}",
        "--read-from-streams=all",
        "--disable-warnings",
    ]
    with redirect_stdout(sys.stderr):
        status = pytest.main(arguments, plugins=[passed])
    print(json.dumps(passed.names))
    return status


if __name__ == "__main__":
    sys.exit(main())
