"""The identity of a cloud machine, served as by AWS's metadata service or by a URL with a token."""

import json
from datetime import datetime
from email.message import Message
from unittest import mock

from google.auth import aws

from .errors import Json, Refusal

SUBJECT_TOKEN = "subject-s3cret"
REGION = "eu-west-1"
ROLE = {"AccessKeyId": "ASIAROLE", "SecretAccessKey": "aws-s3cret", "Token": "session/s3cret+="}
SESSION = "imds-s3cret"


def answer(verb: str, path: str, headers: Message) -> str:
    if path == "/identity" and headers["Metadata"] == "True":
        return json.dumps({"access_token": SUBJECT_TOKEN})
    if (verb, path) == ("PUT", "/latest/api/token") and headers["X-aws-ec2-metadata-token-ttl-seconds"]:
        return SESSION
    if headers["X-aws-ec2-metadata-token"] != SESSION:
        raise Refusal("authError", "Unauthorized")
    return {
        "/latest/meta-data/placement/availability-zone": f"{REGION}b",
        "/latest/meta-data/iam/security-credentials": "reader",
        "/latest/meta-data/iam/security-credentials/reader": json.dumps(ROLE),
    }[path]


def is_signed_by_role(request: Json, audience: str) -> bool:
    """Signs the same request with Google's library, at the same time, and compares."""
    headers = {header["key"].lower(): header["value"] for header in request["headers"]}
    keys = aws.AwsSecurityCredentials(ROLE["AccessKeyId"], ROLE["SecretAccessKey"], ROLE["Token"])
    target = {"x-goog-cloud-target-resource": audience}
    time = datetime.strptime(headers["x-amz-date"], "%Y%m%dT%H%M%S%z")
    with mock.patch("google.auth._helpers.utcnow", return_value=time):
        signed = aws.RequestSigner(REGION).get_request_options(
            keys, request["url"], request["method"], "", target
        )
    expected = {name.lower(): value for name, value in signed["headers"].items()}
    return REGION in request["url"] and headers == expected
