"""Who may come in."""

import hmac
from collections.abc import Mapping

from app.accounts.keys import key_id
from app.api.cors import check_origin_and_host
from app.api.errors import ApiError
from app.config import Config
from app.config.keys import UnnamedKey
from app.core.context import WEIGHTS, Caller


def admit(headers: Mapping[str, str], config: Config) -> Caller:
    """Raises ApiError."""
    check_origin_and_host(headers, config)
    scheme, _, token = headers.get("authorization", "").partition(" ")
    bearer = token.strip() if scheme.lower() == "bearer" else ""
    offered = [key_id(key) for key in (bearer, headers.get("x-api-key", "")) if key]
    may_pay = not is_off(headers, "paid")
    if not config.api_keys:
        return Caller(offered[0] if offered else "", may_pay=may_pay)
    # Digests have one length, and every pair is compared, so the time tells nothing.
    right = [
        (digest, name, its)
        for digest in offered
        for name, its in config.api_keys.items()
        if hmac.compare_digest(digest, key_id(its.key))
    ]
    if right:
        digest, name, its = right[0]
        name, weight = "" if isinstance(its, UnnamedKey) else name, WEIGHTS[its.priority]
        return Caller(digest, name, its.admin, weight, its.max_concurrency, its.models, may_pay and its.paid)
    message = "The API key is wrong." if offered else "An API key is needed: send Authorization: Bearer KEY."
    raise ApiError(
        401, message, "invalid_api_key", "authentication_error", extra_headers={"www-authenticate": "Bearer"}
    )


def is_off(headers: Mapping[str, str], feature: str) -> bool:
    return headers.get(f"x-failwise-{feature}", "").strip().lower() in ("off", "false", "no", "0")
