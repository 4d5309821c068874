import sys
from typing import Any

import click

from sidecar.cli import terminal
from sidecar.cli.admin_client import AdminClient, admin_options

_COLUMNS = {
    "Id": "id",
    "User": "user",
    "Groups": "groups",
    "Limits": "limits",
    "By": "createdBy",
    "Created": "createdAt",
    "Expires": "expiresAt",
    "Unusable": "unusable",
}
_SUBJECTS = {"list": "", "create": "USER", "delete": "ID", "id": ""}


# Not a click group, in which --url would mean one thing before the action and another after it.
@click.command()
@click.argument("action", type=click.Choice(list(_SUBJECTS)), default="list")
@click.argument("subject", metavar="[USER|ID]", required=False)
@click.option("--group", "groups", multiple=True, help="A group of a new user. May be repeated.")
@click.option(
    "--limit",
    "limits",
    multiple=True,
    metavar="NAME=VALUE",
    help="A limit of a new user, such as requestsPerMinute=60. May be repeated.",
)
@click.option("--expires-in", metavar="DURATION", help="How long the new key works. Default: until deleted.")
@admin_options
def keys(
    gateway: AdminClient,
    as_json: bool,
    action: str,
    subject: str | None,
    groups: tuple[str, ...],
    limits: tuple[str, ...],
    expires_in: str | None,
) -> None:
    """List, create and delete API keys.

    \b
    keys               List the keys that were created here.
    keys create USER   Print a new key. It is shown only this once.
    keys delete ID     Revoke one on every replica.
    keys id            Print the keyId of the key or token on standard input. It needs no gateway.
    """
    if bool(subject) != bool(_SUBJECTS[action]):
        raise click.UsageError(f"Write it as: sidecar keys {action} {_SUBJECTS[action]}".strip())
    if action != "create" and (groups or limits or expires_in):
        raise click.UsageError("--group, --limit and --expires-in are only for `sidecar keys create`.")
    if action == "create":
        body = {"groups": groups or None, "limits": _limits(limits) or None, "expiresIn": expires_in}
        answer = gateway.ask("POST", "keys", {"user": subject, **body})
    elif action == "delete":
        answer = gateway.delete("keys", subject or "")
    else:
        answer = {"keyId": _id_of_input()} if action == "id" else gateway.ask("GET", "keys")
    if as_json:
        terminal.document(answer)
        return
    with gateway.understanding():
        _show(action, subject, answer)


def _show(action: str, subject: str | None, answer: Any) -> None:
    if action == "create":
        terminal.note(f"Created the key {answer['id']} for {subject}. It is not shown again.")
        terminal.line(answer["key"])
    elif action == "delete":
        terminal.note(f"Deleted the key {subject}.")
    elif action == "id":
        terminal.line(answer["keyId"])
    else:
        terminal.table(_COLUMNS, answer["keys"], "No keys were created through the admin API.")


def _limits(given: tuple[str, ...]) -> dict[str, int | str]:
    limits: dict[str, int | str] = {}
    for each in given:
        name, _, value = each.partition("=")
        if not (name and value):
            raise click.BadParameter("must look like requestsPerMinute=60", param_hint="--limit")
        limits[name] = int(value) if value.isdecimal() else value
    return limits


def _id_of_input() -> str:
    """The key is never an argument, which would put it in the shell's history and the list of processes."""
    from sidecar.auth import fingerprints

    key = click.prompt("Key", hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.readline()
    if not key.strip():
        raise click.UsageError("Give the key on standard input.")
    return fingerprints.key_id(key.strip())
