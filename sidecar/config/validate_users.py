"""Checks across users, groups, issuers and rules, made before validation so that no problem hides another."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

from sidecar.config.document import block_at
from sidecar.config.report import KeyPath, Report, dotted
from sidecar.config.resolver import Resolver
from sidecar.config.values import split_commas

USERS_FILE = ("users", "file")
_Entries = dict[KeyPath, dict[str, Any]]


def _entries(users: Any, path: KeyPath) -> _Entries:
    listed = enumerate(users if isinstance(users, list) else ())
    return {(*path, index): entry for index, entry in listed if isinstance(entry, dict)}


def validate_users(document: Any, users_document: Any, resolver: Resolver, report: Report) -> None:
    users = block_at(document, "users")
    inline = _entries(users.get("inline"), ("users", "inline"))
    from_file = _entries(users_document.get("users"), (*USERS_FILE, "users"))
    replaced = {str(entry.get("name")) for entry in from_file.values()}
    final = {
        path: entry for path, entry in inline.items() if str(entry.get("name")) not in replaced
    } | from_file

    jwt = block_at(document).get("jwt")
    issuers: _Entries = {("jwt",): jwt} if isinstance(jwt, dict) else _entries(jwt, ("jwt",))
    _check_unique("issuer", {path: entry.get("issuer") for path, entry in issuers.items()}, report)
    if login := block_at(document, "login"):
        issuers["login",] = dict(login)
    _check_issuers(issuers, final, report)
    for path, group in _memberships(users, inline | from_file, issuers):
        _check_group(path, group, block_at(document, "groups"), report)
    for path, rule in _entries(block_at(document).get("rules"), ("rules",)).items():
        for key in ("groups", "approvers"):
            for place, group in _listed((*path, key), rule.get(key)):
                _check_group(place, group, block_at(document, "groups"), report)
    for path, entry in final.items():
        if "anonymousGroup" in users and entry.get("name") == "anonymous":
            report.problem((*path, "name"), "is reserved for callers with no key; rename this user")
    for entries in (inline, from_file):
        _check_unique("name", {path: entry.get("name") for path, entry in entries.items()}, report)
    _check_unique("apiKey", dict(_api_keys(final, resolver)), report)


def _check_issuers(issuers: _Entries, users: _Entries, report: Report) -> None:
    names = list(dict.fromkeys(str(entry.get("issuer")) for entry in issuers.values()))
    subjects: dict[str, dict[KeyPath, Any]] = {}
    for path, user in users.items():
        issuer = str(user.get("issuer", names[0] if names else ""))
        subjects.setdefault(issuer, {})[path] = user.get("subject")
        if "issuer" in user and issuer not in names:
            choices = f", or use one of: {', '.join(names)}" if names else ""
            report.problem((*path, "issuer"), f"unknown issuer {issuer!r}; define it under jwt{choices}")
    for of_one_issuer in subjects.values():
        _check_unique("subject", of_one_issuer, report)


def _memberships(
    users: Mapping[str, Any], entries: _Entries, issuers: _Entries
) -> Iterator[tuple[KeyPath, Any]]:
    yield ("users", "anonymousGroup"), users.get("anonymousGroup")
    for path, entry in entries.items():
        yield (*path, "group"), entry.get("group")
        yield from _listed((*path, "groups"), entry.get("groups"))
    for path, issuer in issuers.items():
        yield from _listed((*path, "defaultGroups"), issuer.get("defaultGroups"))
        for name, groups in block_at(issuer, "groupMap").items():
            yield from _listed((*path, "groupMap", name), groups)


def _listed(path: KeyPath, raw: Any) -> Iterator[tuple[KeyPath, Any]]:
    items = split_commas(raw)
    for index, item in enumerate(items if isinstance(items, list) else ()):
        yield (*path, index), item


def _check_group(path: KeyPath, group: Any, groups: Collection[str], report: Report) -> None:
    if isinstance(group, str) and group not in groups:
        choices = f", or use one of: {', '.join(groups)}" if groups else ""
        report.problem(path, f"unknown group {group!r}; define it under groups{choices}")


def _api_keys(entries: _Entries, resolver: Resolver) -> Iterator[tuple[KeyPath, str]]:
    for path, entry in entries.items():
        with suppress(ValueError):  # Reported with the key's other problems.
            yield path, resolver.secret(entry.get("apiKey")).get_secret_value().strip()


def _check_unique(key: str, values: dict[KeyPath, Any], report: Report) -> None:
    first_use: dict[str, KeyPath] = {}
    for path, value in values.items():
        if value and isinstance(value, str) and first_use.setdefault(value, path) != path:
            report.problem((*path, key), f"is a duplicate of {dotted((*first_use[value], key))}; change one")
