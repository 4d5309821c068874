"""What an authorization request needs for the issuer to give a refresh token."""

from urllib.parse import urlsplit

SCOPE = "offline_access"
GOOGLE = "https://accounts.google.com"
_ENTRA_HOSTS = (".microsoftonline.com", ".microsoftonline.us", ".microsoftonline.cn", ".windows.net")


def request_fields(issuer: str, has_scope: bool) -> dict[str, str]:
    """`has_scope` says whether the request asks for `SCOPE`."""
    if issuer == GOOGLE:  # It has no such scope, and gives a refresh token only with its consent page.
        return {"access_type": "offline", "prompt": "consent"}
    # OpenID requires the prompt with that scope. Entra ID does not, and would ask for an admin each time.
    is_entra = (urlsplit(issuer).hostname or "").endswith(_ENTRA_HOSTS)
    return {"prompt": "consent"} if has_scope and not is_entra else {}
