"""Issues access tokens for each kind of login, and checks the token of each request."""

import base64
import json
import uuid
from datetime import UTC, datetime
from email.message import Message
from urllib.parse import parse_qsl, unquote

from google.auth import jwt

from . import machine
from .errors import Json, Mismatch, Refusal
from .world import World

BIGQUERY_SCOPE = "https://www.googleapis.com/auth/bigquery"
CLOUD_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
TOKEN_TYPE = "urn:ietf:params:oauth:token-type:"
AWS_TOKEN_TYPE = "urn:ietf:params:aws:token-type:aws4_request"
CLIENT = ("client", "client-s3cret")
REFRESH_TOKEN = "refresh-s3cret"


def issue(world: World, principal: str, scope: str) -> Json:
    if scope not in (BIGQUERY_SCOPE, CLOUD_SCOPE):
        raise Mismatch(f"no scope of BigQuery in {scope}")
    token = f"ya29.{uuid.uuid4().hex}"
    world.tokens[token] = (principal, scope)
    return {"access_token": token, "token_type": "Bearer", "expires_in": world.settings.token_lifetime}


def grant(world: World, body: str, certificate: str, audience: str) -> tuple[int, Json]:
    """Takes an assertion signed by the key of `certificate`, or a user's refresh token."""
    form = dict(parse_qsl(body))
    world.log.append({"method": "token", "grant_type": form["grant_type"]})
    if form["grant_type"] == "refresh_token":
        if (form["client_id"], form["client_secret"], form["refresh_token"]) != (*CLIENT, REFRESH_TOKEN):
            return 400, {"error": "invalid_grant", "error_description": "Token has been expired or revoked."}
        return 200, issue(world, "user", CLOUD_SCOPE)
    try:
        claims = jwt.decode(form["assertion"], certs=certificate, audience=audience)
        world.fire("token", form)
    except (ValueError, Refusal):
        return 400, {"error": "invalid_grant", "error_description": "Invalid JWT Signature."}
    return 200, issue(world, claims["iss"], claims["scope"])


def exchange(world: World, body: str, headers: Message) -> tuple[int, Json]:
    """The Security Token Service."""
    form = dict(parse_qsl(body))
    world.log.append({"method": "sts", "body": form})
    if form["grant_type"] == "refresh_token":
        login = "Basic " + base64.b64encode(":".join(CLIENT).encode()).decode()
        is_valid = (headers["Authorization"], form["refresh_token"]) == (login, REFRESH_TOKEN)
    elif (form["grant_type"], form["requested_token_type"]) != (
        "urn:ietf:params:oauth:grant-type:token-exchange",
        f"{TOKEN_TYPE}access_token",
    ):
        raise Mismatch(f"not a token exchange: {form}")
    elif form["subject_token_type"] == AWS_TOKEN_TYPE:
        is_valid = machine.is_signed_by_role(json.loads(unquote(form["subject_token"])), form["audience"])
    else:
        is_valid = form["subject_token"] == machine.SUBJECT_TOKEN
    if not is_valid:
        # A gateway or an identity provider may repeat what it was sent.
        token = unquote(form.get("subject_token") or form["refresh_token"])
        return 400, {"error": "invalid_grant", "error_description": f"Not valid: {token[-300:]}."}
    return 200, issue(world, "federated", form.get("scope", CLOUD_SCOPE))


def impersonate(world: World, account: str, body: str, headers: Message) -> Json:
    """IAM's `generateAccessToken`."""
    request = json.loads(body)
    world.log.append({"method": "generateAccessToken", "body": request})
    world.fire("generateAccessToken", request)
    _, scope = world.tokens.get(headers.get("Authorization", "").removeprefix("Bearer "), ("", ""))
    if scope != CLOUD_SCOPE:
        raise Refusal("accessDenied", "Request had insufficient authentication scopes.")
    end = world.now() // 10**6 + int(request["lifetime"].removesuffix("s"))
    return {
        "accessToken": issue(world, account, " ".join(request["scope"]))["access_token"],
        "expireTime": datetime.fromtimestamp(end, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
    }


def authenticate(world: World, authorization: str | None, tls: bool) -> None:
    if not tls:
        if authorization:
            raise Mismatch("credentials came without TLS")
        return
    token = (authorization or "").removeprefix("Bearer ")
    if token not in world.tokens:
        raise Refusal("authError", "Request had invalid authentication credentials.")
    if world.settings.only_principal not in (None, world.tokens[token][0]):
        raise Refusal("accessDenied", f"Access Denied: {world.tokens[token][0]} has no role.")
