"""The names and URIs under which clients of `/mcp` know one server's tools, prompts and resources.

Each depends only on the configuration and on the server's own name for the thing, so all replicas agree.
"""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

PORTABLE_LENGTH = 64  # What the strictest model APIs allow a tool's name.
APP_SCHEME = "ui://"

_SUFFIX_LENGTH = 9  # An underscore and eight hex digits.
_WEB_SCHEMES = ("http://", "https://")
_WEB_MARK = ":~:mcp="  # In a fragment, browsers ignore what follows `:~:`.
_odd_characters = re.compile(r"[^A-Za-z0-9_-]")
_is_suffix = re.compile(r"_[0-9a-f]{8}").fullmatch
_is_label = re.compile(r"[a-z][a-z0-9.-]*").fullmatch


@dataclass(frozen=True)
class ServerNames:
    """`prefix` includes its underscore. `taken_labels` are all servers' labels, if `prefix` is empty."""

    server: str
    prefix: str
    renames: Mapping[str, str] = field(default_factory=dict, hash=False)
    max_length: int = 0
    taken_labels: frozenset[str] = frozenset()

    @cached_property
    def label(self) -> str:
        return uri_label(self.server)

    @cached_property
    def _renamed_from(self) -> dict[str, str]:
        return {new: own for own, new in self.renames.items()}

    def tool(self, own_name: str) -> str:
        name = self.prefix + self.renames.get(own_name, own_name)
        if not self.max_length or fits(name, self.max_length):
            return name
        return f"{self._cut(name)}_{_digest(name, 4)}"

    def own_tool(self, unprefixed: str) -> str:
        return self._renamed_from.get(unprefixed, unprefixed)

    def is_displaced(self, own_name: str) -> bool:
        """Whether `rename` gives this tool's name to another tool."""
        return own_name in self._renamed_from and own_name not in self.renames

    def may_have_shortened(self, name: str) -> bool:
        """Whether `tool` could give this name in place of one that does not fit. Only a list tells which."""
        return looks_shortened(name, self.max_length) and name.startswith(self._cut(self.prefix))

    def uri(self, own_uri: str) -> str:
        """Also for a URI template. Without a prefix, only a URI that seems to have a label gets one."""
        if self.prefix or split_uri(own_uri)[0] in self.taken_labels:
            return self.labelled(own_uri)
        return own_uri

    def labelled(self, own_uri: str) -> str:
        if own_uri.startswith(APP_SCHEME):  # Hosts know an app by its scheme.
            return f"{APP_SCHEME}{self.label}+{own_uri.removeprefix(APP_SCHEME)}"
        if own_uri.startswith(_WEB_SCHEMES):  # A client may also fetch these itself.
            is_in_fragment = "#" in own_uri and not own_uri.endswith("#")  # `split_uri` takes one # away.
            return f"{own_uri}{'' if is_in_fragment else '#'}{_WEB_MARK}{self.label}"
        return f"{self.label}+{own_uri}"

    def _cut(self, name: str) -> str:
        return _odd_characters.sub("_", name[: self.max_length - _SUFFIX_LENGTH])


def fits(name: str, max_length: int) -> bool:
    return 0 < len(name) <= max_length and not _odd_characters.search(name)


def looks_shortened(name: str, max_length: int) -> bool:
    return len(name) <= max_length and _is_suffix(name[-_SUFFIX_LENGTH:]) is not None


def uri_label(server: str) -> str:
    """The server's name in a form that can start a URI's scheme, and that no URI parser changes."""
    if _is_label(server):
        return server
    plain = re.sub(r"[^a-z0-9.-]", "-", server.lower())
    return f"{plain if _is_label(plain) else f'mcp-{plain}'}-{_digest(server, 3)}"


def split_uri(uri: str) -> tuple[str, str]:
    """The reverse of `ServerNames.labelled`: the label, or "" for none, and the server's own URI."""
    if uri.startswith(_WEB_SCHEMES):
        own, mark, label = uri.rpartition(_WEB_MARK)
        return (label, own.removesuffix("#")) if mark else ("", uri)
    scheme = APP_SCHEME if uri.startswith(APP_SCHEME) else ""
    label, mark, rest = uri.removeprefix(scheme).partition("+")
    return (label, scheme + rest) if mark else ("", uri)


def matches_template(template: str, uri: str) -> bool:
    """Whether the URI has the template's fixed parts in their order, with anything for its variables."""
    first, *others = re.split(r"\{[^{}]*\}", template)
    if not others or not uri.startswith(first):
        return uri == template
    position = len(first)
    for part in others[:-1]:
        if (position := uri.find(part, position)) < 0:
            return False
        position += len(part)
    return uri.endswith(others[-1], position)


def _digest(text: str, size: int) -> str:
    return hashlib.blake2s(text.encode(errors="surrogatepass"), digest_size=size).hexdigest()
