"""Who may come in."""

import hashlib
import hmac

from app.api.client import Client
from app.api.errors import ApiError
from app.api.origins import check_host, check_origin
from app.config import Config


def admit(client: Client, config: Config) -> str:
    """A digest of the client's key, which scopes what is remembered for it. Raises ApiError."""
    check_origin(client, config)
    check_host(client, config)
    scheme, _, token = client.headers.get("authorization", "").partition(" ")
    bearer = token.strip() if scheme.lower() == "bearer" else ""
    offered = [_digest(key) for key in (bearer, client.headers.get("x-api-key", "")) if key]
    if not config.api_keys:
        return offered[0] if offered else ""
    # Digests have one length, and every pair is compared, so the time tells nothing.
    right = [digest for digest in offered for key in config.api_keys if hmac.compare_digest(digest, _digest(key))]
    if right:
        return right[0]
    client.always["www-authenticate"] = "Bearer"
    message = "The API key is wrong." if offered else "An API key is needed: send Authorization: Bearer KEY."
    raise ApiError(401, message, "invalid_api_key", "authentication_error")


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()
