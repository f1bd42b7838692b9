"""Errors that Google would send, and violations of Google's API."""

from typing import Any

Json = dict[str, Any]

# For each of BigQuery's reasons, the HTTP status and the gRPC code.
REASONS = {
    "accessDenied": (403, "PERMISSION_DENIED"),
    "authError": (401, "UNAUTHENTICATED"),
    "backendError": (503, "UNAVAILABLE"),
    "bytesBilledLimitExceeded": (400, "INVALID_ARGUMENT"),
    "duplicate": (409, "ALREADY_EXISTS"),
    "internalError": (500, "INTERNAL"),
    "invalid": (400, "INVALID_ARGUMENT"),
    "invalidQuery": (400, "INVALID_ARGUMENT"),
    "jobInternalError": (400, "INVALID_ARGUMENT"),
    "notFound": (404, "NOT_FOUND"),
    "quotaExceeded": (403, "RESOURCE_EXHAUSTED"),
    "rateLimitExceeded": (403, "RESOURCE_EXHAUSTED"),
    "responseTooLarge": (403, "PERMISSION_DENIED"),
    "sessionExpired": (400, "FAILED_PRECONDITION"),
}


class Refusal(Exception):
    """An error that Google would send. Any other exception fails the test."""

    def __init__(self, reason: str, message: str, retry_ms: int | None = None) -> None:
        super().__init__(message)
        # The wait that a gRPC error asks for.
        self.retry_ms = retry_ms
        self.status, self.code = REASONS[reason]
        self.proto = {"reason": reason, "message": message}

    def body(self) -> Json:
        error = {"code": self.status, "message": str(self), "errors": [self.proto], "status": self.code}
        return {"error": error}


class Mismatch(Exception):
    """A request or a reply that Google's description of the API does not allow."""
