"""Warnings about a valid configuration that probably does not do what its author meant."""

import os
from fnmatch import fnmatchcase
from typing import Any

from pydantic.alias_generators import to_camel

from sidecar.config.callers import EVERY_TARGET
from sidecar.config.dialects import FROM_GO
from sidecar.config.document import ODD_SPACE, block_at
from sidecar.config.report import Report
from sidecar.config.resolver import Unread
from sidecar.config.rule_warnings import add_rule_warnings
from sidecar.config.schema import Config
from sidecar.config.values import split_commas
from sidecar.protocol.address import is_secure_url

_MIN_SECRET = 16


def add_warnings(config: Config, document: Any, report: Report, *, has_every_user: bool) -> None:
    if has_every_user:
        _check_some_caller(config, report)
    else:
        report.warn(("users", "file"), "holds secrets, so it was not read or checked")
    _check_subjects(config, report)
    _check_login_subjects(config, report)
    _check_redirects(config, report)
    _check_groups(config, document, report)
    add_rule_warnings(config, report)
    _check_command_variables(document, report)
    _check_headers(config, report)
    _check_credentials(config, report)
    if FROM_GO in report.ignored:
        _check_zero_limits(config, report)
    _check_secrets(config, report)
    if config.approvals.notify_url and not config.public_url:
        report.warn(
            ("approvals", "notifyUrl"),
            "gets links that are built from the Host header of the caller's request; set publicUrl",
        )
    if config.max_body_bytes > config.max_buffered_bytes // 4:
        report.warn(
            ("maxBodyBytes",),
            "is above a quarter of maxBufferedBytes, the most that one user may hold, "
            "so the largest bodies are refused; raise maxBufferedBytes",
        )


def _check_some_caller(config: Config, report: Report) -> None:
    users = config.users
    if not (
        config.jwt or config.login or users.anonymous_group or any(user.api_key for user in users.inline)
    ):
        report.warn(
            ("users",),
            "there is no way to authenticate, so every call gets 401. Add `groups: {everyone: {}}` and "
            "`users: {inline: [{name: me, group: everyone, apiKey: env:MY_KEY}]}`, "
            "or `users: {anonymousGroup: everyone}` to let callers in without a key",
        )


def _check_secrets(config: Config, report: Report) -> None:
    for key, secrets in (
        ("sessionSecret", (config.session_secret,)),
        ("encryptionKey", config.encryption_key),
    ):
        if any(each and not isinstance(each, Unread) and len(each) < _MIN_SECRET for each in secrets):
            report.warn((key,), "is short enough to guess; make one with `openssl rand -hex 32`")


def _check_redirects(config: Config, report: Report) -> None:
    if is_secure_url(config.public_url or ""):
        return
    if config.login:
        report.warn(
            ("publicUrl",), "is not https, so tokens travel in the clear and clients may refuse login"
        )
    elif any(each.oauth and each.oauth.grant == "authorization_code" for each in config.mcp_servers.values()):
        report.warn(("publicUrl",), "is not https, so codes travel in the clear and issuers may refuse oauth")


def _check_login_subjects(config: Config, report: Report) -> None:
    if not (config.login and config.issuers):
        return
    first = config.issuers[0].issuer
    unclear = [user.name for user in config.users.inline if user.subject and not user.issuer]
    if unclear and first != config.login.issuer:
        report.warn(
            ("users",),
            f"an entry with a subject and no issuer, such as {unclear[0]}, belongs to {first} and "
            "not to login; give each its issuer",
        )


def _check_subjects(config: Config, report: Report) -> None:
    for user in config.users.inline:
        if user.subject and not (config.jwt or config.login):
            report.warn(("users",), f"{user.name} has a subject, which has no effect without jwt")
        if user.subject and user.all_groups:
            report.warn(("users",), f"{user.name} has a subject, so its groups have no effect")


def _check_groups(config: Config, document: Any, report: Report) -> None:
    for name, group in config.groups.items():
        if group.admin and name == config.users.anonymous_group:
            report.warn(
                ("groups", name, "admin"), "does not apply to callers with no key, who are never admins"
            )
        for key, globs, targets in (
            ("mcpServers", group.mcp_servers, config.mcp_servers),
            ("agents", group.agents, config.agents),
        ):
            path = ("groups", name, key)
            if split_commas(block_at(document, "groups", name).get(key)) == []:
                report.warn(path, 'an empty list ([]) allows all; write false for none, or ["*"] for all')
            for glob in globs if globs != EVERY_TARGET else ():
                if not any(fnmatchcase(target, glob) for target in targets):
                    report.warn(path, f"{glob!r} matches nothing in {key}")


def _check_command_variables(document: Any, report: Report) -> None:
    """Warn of `DATABASE_URL: file:./dev.db`, which gives the command the file's content."""
    for server, block in block_at(document, "mcpServers").items():
        for name, value in block_at(block, "env").items():
            path = str(value).removeprefix("file:")
            if path != str(value) and not os.path.isabs(os.path.expanduser(path.strip())):
                report.warn(
                    ("mcpServers", server, "env", name),
                    "is replaced by the content of the file that it names; to pass the text itself, "
                    "write literal:file:..., or else use an absolute path",
                )


def _check_headers(config: Config, report: Report) -> None:
    for key, targets in (("mcpServers", config.mcp_servers), ("agents", config.agents)):
        for name, target in targets.items():
            for header, value in target.headers.items():
                if ODD_SPACE.search(value.get_secret_value()):
                    message = (
                        "holds a no-break or similar space, which a server will not take for a plain one"
                    )
                    report.warn((key, name, "headers", header), message)


def _check_zero_limits(config: Config, report: Report) -> None:
    """Warn of a user's limit of 0. The Go gateway then inherits the group's limit, but here 0 lifts it."""
    for user in config.users.inline:
        inherited = [config.groups[group].member_limits for group in user.all_groups]
        for field, own in user.limits:
            if own == 0 and any(getattr(limits, field) for limits in inherited):
                report.warn(
                    ("users",),
                    f"{user.name} has {to_camel(field)}: 0, which here lifts the limit in memberLimits; "
                    "remove it to inherit that limit, as the Go gateway does",
                )


def _check_credentials(config: Config, report: Report) -> None:
    per_user = {name for name, server in config.mcp_servers.items() if server.per_user_auth}
    for user in config.users.inline:
        for name in sorted(user.credentials.keys() - per_user):
            report.warn(("users",), f"{user.name} has credentials for {name}, which is no perUserAuth server")
