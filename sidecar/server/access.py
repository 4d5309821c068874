"""The checks that a route can require before its handler runs. Each raises a Refusal, or lets it go on."""

import hmac
from contextlib import suppress
from ipaddress import ip_address

from sidecar.auth import fingerprints
from sidecar.auth.authenticator import presented_key
from sidecar.auth.blocks import Block
from sidecar.auth.origins import preflight_headers
from sidecar.frontends import intake, mcp_base
from sidecar.pipeline.exchange import Exchange
from sidecar.protocol import a2a
from sidecar.protocol.headers import Headers
from sidecar.protocol.refusal import Refusal
from sidecar.server import resource_metadata


async def host_and_origin(exchange: Exchange) -> None:
    """Guards against DNS rebinding, adds the CORS headers, and answers a preflight."""
    headers, origins = exchange.request.headers, exchange.snapshot.origins
    origins.check_host(headers.get("host", "localhost"))
    if "origin" in headers:
        exchange.response.headers |= origins.cors_headers(headers["origin"])
        if exchange.request.method == "OPTIONS" and "access-control-request-method" in headers:
            exchange.response.send(204, Headers(preflight_headers(headers)))


async def caller(exchange: Exchange, *, allow_anonymous: bool = True) -> None:
    """Identifies the caller, and refuses one who is blocked from this route."""
    authenticator, controls = exchange.snapshot.authenticator, exchange.snapshot.controls
    record, key = exchange.record, presented_key(exchange.request.headers)
    if not controls.records.is_loaded:
        await controls.records.settled()
    try:
        anonymous = authenticator.anonymous if key is None and allow_anonymous else None
        who = exchange.caller = anonymous or await authenticator.identify(key, exchange.request.path)
    except Refusal as refusal:
        record.key_id = fingerprints.key_id(key) if key else ""
        if refusal.status == 401:
            refusal.headers["WWW-Authenticate"] = resource_metadata.challenge(exchange)
        raise
    record.user, record.key_id, record.groups = who.name, who.key_id, who.group_names
    if who.issuer:
        controls.token_users.note(who)
    if controls.blocks.by_id and (blocks := blocks_on_route(exchange)):
        raise blocks[0].refusal()


def blocks_on_route(exchange: Exchange) -> list[Block]:
    """Those on the caller, or on the target in the path. They also cover what the gateway answers itself."""
    snapshot, who = exchange.snapshot, exchange.caller
    target = snapshot.targets.get(f"{exchange.frontend.kind}:{exchange.record.target}")
    if target is None:
        return snapshot.controls.blocks.on_caller(who)
    found = snapshot.controls.blocks.on_call(who, target.key)
    return found and [block for block in found if block.is_total or target.is_open_to(who)]


async def read_for_refusal(exchange: Exchange) -> None:
    """So that the refusal can answer the request's id, and the log shows what a blocked caller tried."""
    if exchange.frontend.kind and exchange.request.method == "POST":
        with suppress(Refusal):
            body = await intake.read_body(exchange)
            if isinstance(exchange.frontend, mcp_base.McpFrontendBase):
                mcp_base.adopt_body(exchange, body)
            else:
                intake.adopt_body(exchange, body, a2a.METHODS)
            exchange.response.may_refuse_in_band = True


async def admin(exchange: Exchange) -> None:
    await caller(exchange, allow_anonymous=False)
    if not exchange.caller.is_admin:
        raise Refusal(403, "forbidden", "This needs the key of a user who has admin: true.")


async def admin_write(exchange: Exchange) -> None:
    await caller(exchange, allow_anonymous=False)
    await can_write(exchange)


async def can_write(exchange: Exchange) -> None:
    """For a caller who has been identified already."""
    if not exchange.caller.can_write:
        raise Refusal(403, "forbidden", "This needs a user or group that has admin: write.")


async def scraper(exchange: Exchange) -> None:
    """An address in `metrics.allowedCIDRs`, or an admin."""
    request = exchange.request
    # Behind a proxy every request comes from the proxy's address, which then proves nothing.
    if request.remote_address and not {"forwarded", "x-forwarded-for"} & set(map(str.lower, request.headers)):
        address = ip_address(request.remote_address)
        address = getattr(address, "ipv4_mapped", None) or address
        if any(address in network for network in exchange.snapshot.config.metrics.allowed_cidrs):
            return
    await admin(exchange)


async def secret_path(expected: str, exchange: Exchange) -> None:
    """For an embedded gateway, whose path is its only credential."""
    snapshot, request = exchange.snapshot, exchange.request
    snapshot.origins.check_own_host(request.headers.get("Host", ""))
    is_known = hmac.compare_digest(request.path.removesuffix("/").encode(errors="replace"), expected.encode())
    if not is_known or snapshot.authenticator.anonymous is None:
        raise Refusal(404, "unknown_route", "There is no such route.")
    exchange.caller = snapshot.authenticator.anonymous


# The usual sequences of checks, by who passes them.
ANYONE = (host_and_origin,)
CALLER = (host_and_origin, caller)
SCRAPER = (host_and_origin, scraper)
ADMIN = (host_and_origin, admin)
ADMIN_WRITE = (host_and_origin, admin_write)
