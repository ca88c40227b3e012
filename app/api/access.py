"""Who may come in."""

import hashlib
import hmac
from collections.abc import Mapping

from app.api.errors import ApiError
from app.api.origins import check_origin_and_host
from app.config import Config


def admit(headers: Mapping[str, str], config: Config) -> str:
    """A digest of the client's key, which scopes what is remembered for it. Raises ApiError."""
    check_origin_and_host(headers, config)
    scheme, _, token = headers.get("authorization", "").partition(" ")
    bearer = token.strip() if scheme.lower() == "bearer" else ""
    offered = [_digest(key) for key in (bearer, headers.get("x-api-key", "")) if key]
    if not config.api_keys:
        return offered[0] if offered else ""
    # Digests have one length, and every pair is compared, so the time tells nothing.
    right = [digest for digest in offered for key in config.api_keys if hmac.compare_digest(digest, _digest(key))]
    if right:
        return right[0]
    message = "The API key is wrong." if offered else "An API key is needed: send Authorization: Bearer KEY."
    raise ApiError(
        401, message, "invalid_api_key", "authentication_error", extra_headers={"www-authenticate": "Bearer"}
    )


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()
