"""The gateway's redirect URIs.

An answer with no `iss` does not say who sent it. One issuer could pass the user on to another, and be given
the other's code (a mix-up, RFC 9700 4.4). A redirect URI of the issuer's own tells the two apart.
"""

from typing import NamedTuple
from urllib.parse import quote

from sidecar.credentials.oauth.digest import digest

PATH_PATTERN = "/oauth/callback(?:/([^/]+))?"
DOCUMENT_PATTERN = r"/(?:oauth/clients/(issuer-[0-9a-f]{32})/)?client-metadata\.json"


class Callback(NamedTuple):
    public_url: str
    label: str = ""  # Empty for the URI that issuers share.

    @classmethod
    def of_issuer(cls, public_url: str, issuer: str) -> "Callback":
        return cls(public_url, f"issuer-{digest(issuer)[:32]}")

    @property
    def url(self) -> str:
        return f"{self.public_url}/oauth/callback/{quote(self.label, safe='')}".removesuffix("/")

    @property
    def document_url(self) -> str:
        """Of the client ID metadata document that lists only this URI."""
        folder = self.label and f"/oauth/clients/{self.label}"
        return f"{self.public_url}{folder}/client-metadata.json"
