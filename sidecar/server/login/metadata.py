"""Telling a client how to get a token from the gateway: authorization server metadata (RFC 8414)."""

from sidecar.pipeline.exchange import Exchange
from sidecar.server.login.clients import AUTH_METHODS, GRANT_TYPES

PATH = "/.well-known/oauth-authorization-server"
OPENID_PATH = "/.well-known/openid-configuration"
KEYS_PATH = "/oauth/jwks"


async def serve(exchange: Exchange) -> None:
    exchange.response.send_json(_document(exchange.public_url))


async def serve_as_openid(exchange: Exchange) -> None:
    """For a gateway under a path prefix, this is the only address that clients try below the prefix.

    They require OpenID's fields there, which say that the gateway signs no ID token.
    """
    openid = {
        "jwks_uri": exchange.public_url + KEYS_PATH,
        "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": [],
    }
    exchange.response.send_json(_document(exchange.public_url) | openid)


async def serve_keys(exchange: Exchange) -> None:
    exchange.response.send_json({"keys": []})


def _document(url: str) -> dict[str, object]:
    return {
        "issuer": url,
        "authorization_endpoint": f"{url}/oauth/authorize",
        "token_endpoint": f"{url}/oauth/token",
        "registration_endpoint": f"{url}/oauth/register",
        "revocation_endpoint": f"{url}/oauth/revoke",
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": GRANT_TYPES,
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": AUTH_METHODS,
        "revocation_endpoint_auth_methods_supported": AUTH_METHODS,
        "authorization_response_iss_parameter_supported": True,
        "client_id_metadata_document_supported": True,
    }
