"""Hides a server's credentials wherever it echoes them: in a check's report, and in pinned tools."""

import json
import math
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote, quote_plus, unquote, unquote_plus, urlsplit

from sidecar.config import ServerConfig
from sidecar.protocol.address import TargetUrl

HIDDEN = "[hidden]"
# A shorter value, such as `warn` or `1`, counts as a secret only if its name suggests a credential.
_MIN_SECRET_LENGTH = 8
_names_a_credential = re.compile(
    r"(pass(word|wd)?|secret|token|credentials?|auth(orization)?|cookie|(api|access|private|secret).?key)$",
    re.IGNORECASE,
).search
# Some hosted servers take their key as a part of the path.
_looks_like_a_key = re.compile(r"(?=.*\d)[\w=%+~.-]{16,}").fullmatch


class Redactor:
    def __init__(self, values: Iterable[str]) -> None:
        self._values: set[str] = set()
        self.add(*values)

    def add(self, *values: str) -> None:
        self._values.update(value for value in values if value.strip())
        longest_first = sorted(self._values, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(_pattern, longest_first)) or "(?!)")

    @classmethod
    def of_server(cls, server: ServerConfig) -> "Redactor":
        return cls(_server_secrets(server))

    def with_arguments(self, arguments: object) -> "Redactor":
        return Redactor([*self._values, *_argument_secrets(arguments)])

    def hide(self, value: Any) -> Any:
        """Copy a JSON value, with every known secret replaced by HIDDEN."""
        if isinstance(value, str):
            return self._pattern.sub(HIDDEN, value)
        if isinstance(value, dict):
            return {self.hide(key): self.hide(member) for key, member in value.items()}
        if isinstance(value, list):
            return [self.hide(member) for member in value]
        if isinstance(value, float) and not math.isfinite(value):
            return str(value)  # JSON has no NaN.
        return HIDDEN if isinstance(value, int) and str(value) in self._values else value


def _pattern(value: str) -> str:
    """A regex for a secret.

    A short one matches only as a whole word, or the token `a` would hide every `a`.
    """
    in_base64 = b64encode(value.encode(errors="replace")).decode().rstrip("=")
    pattern = f"{''.join(map(_any_escaping, value))}|{re.escape(in_base64)}"
    return pattern if len(value) >= _MIN_SECRET_LENGTH else rf"(?<!\w)(?:{pattern})(?!\w)"


def _any_escaping(character: str) -> str:
    """A regex for one character: literal, URL-encoded, or JSON-escaped at any of several nesting levels."""
    if character.isascii() and character.isalnum():
        return character
    in_json = {character, json.dumps(character)[1:-1].removeprefix("\\"), f"u{ord(character):04x}"}
    in_url = {quote(character, safe="", errors="replace"), quote_plus(character, errors="replace")}
    return rf"\\{{0,7}}(?i:{'|'.join(map(re.escape, sorted(in_json | in_url)))})"


def _server_secrets(server: ServerConfig) -> Iterator[str]:
    if server.authorization_token:
        yield server.authorization_token.get_secret_value()
    if server.oauth and server.oauth.client_secret:
        yield server.oauth.client_secret.get_secret_value()
    for name, value in (server.headers | server.env).items():
        yield from _setting_secrets(name, value.get_secret_value())
    for url in server.all_urls:
        yield from _url_secrets(url)
        if basic := TargetUrl(url).basic_authorization:
            yield basic.removeprefix("Basic ")
    for before, argument in zip(("", *server.args), server.args, strict=False):
        yield from _url_secrets(argument)
        assignment = re.fullmatch(r"([\w-]+)(?:=|: ?)(.+)", argument)
        for flag, given in [(before, argument), *([assignment.groups()] if assignment else [])]:
            if _names_a_credential(flag) and not given.startswith("--"):
                yield from _setting_secrets(flag, given)


def _setting_secrets(name: str, value: str) -> Iterator[str]:
    yield from _url_secrets(value)
    # A server may repeat only the token of `Bearer TOKEN`, or one value of `a=1; b=2`.
    after_scheme = re.findall(r"^(?:bearer|basic|token|apikey) +(.+)", value, re.IGNORECASE)
    cookies = re.findall(r"=([^;]{8,})", value) if name.lower() == "cookie" else []
    for part in (value, *after_scheme, *cookies):
        if _names_a_credential(name) or len(part) >= _MIN_SECRET_LENGTH:
            yield part


def _url_secrets(text: str) -> Iterator[str]:
    try:
        url = urlsplit(text)
    except ValueError:
        return
    if not url.netloc:
        return
    login = url.password or url.username or ""
    yield from (login, unquote(login))
    if url.password:
        yield from _setting_secrets("user", unquote(url.username or ""))
    yield from map(unquote, filter(_looks_like_a_key, url.path.split("/")))
    for pair in url.query.split("&"):
        name, _, value = pair.partition("=")
        for spelling in {value, unquote(value), unquote_plus(value)}:
            yield from _setting_secrets("token" if name.lower() == "key" else name, spelling or name)


def _argument_secrets(value: object, name: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _argument_secrets(member, key)
    elif isinstance(value, list):
        for member in value:
            yield from _argument_secrets(member, name)
    elif isinstance(value, str) and _names_a_credential(name):
        yield from _setting_secrets(name, value)
