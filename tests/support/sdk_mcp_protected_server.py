"""The official SDK's server as an OAuth resource, at /mcp. `ISSUER` names its authorization server."""

import os

import jwt
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver import MCPServer

from tests.support.sdk_serving import serve


class Verifier:
    def __init__(self, issuer, resource):
        self._keys = jwt.PyJWKClient(f"{issuer}/jwks")
        self._expected = {"issuer": issuer, "audience": resource}

    async def verify_token(self, token):
        try:
            key = self._keys.get_signing_key_from_jwt(token)
            claims = jwt.decode(token, key, ["RS256"], **self._expected)
        except jwt.PyJWTError:
            return None
        scopes = claims.get("scope", "").split()
        return AccessToken(
            token=token,
            client_id=claims["client_id"],
            scopes=scopes,
            resource=claims["aud"],
            subject=claims["sub"],
        )


def build_app(address):
    issuer, resource = os.environ["ISSUER"], f"http://{address}/mcp"
    settings = AuthSettings(issuer_url=issuer, resource_server_url=resource, required_scopes=["mcp"])
    server = MCPServer("tracker", auth=settings, token_verifier=Verifier(issuer, resource))

    @server.tool()
    def whoami() -> str:
        return get_access_token().subject

    return server.streamable_http_app()


if __name__ == "__main__":
    serve(build_app)
