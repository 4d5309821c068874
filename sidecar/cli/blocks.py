import click

from sidecar.cli import terminal
from sidecar.cli.admin_client import AdminClient, admin_options

_COLUMNS = {
    "Id": "id",
    "User": "user",
    "Issuer": "issuer",
    "Key": "keyId",
    "Server": "server",
    "Agent": "agent",
    "Tool": "tool",
    "By": "createdBy",
    "Expires": "expiresAt",
    "Reason": "reason",
}


@click.command()
@click.option("--user", help="A key user's name, or a token's sub or userClaim.")
@click.option("--issuer", metavar="URL", help="A token's issuer, to tell apart users of the same name.")
@click.option("--key-id", metavar="ID", help="A keyId, from the access log or from `sidecar keys id`.")
@click.option("--server", metavar="NAME", help="An MCP server.")
@click.option("--agent", metavar="NAME", help="An A2A agent.")
@click.option("--tool", metavar="GLOB", help="A glob over server/tool.")
@click.option("--reason", help="Why. Blocked callers are shown it.")
@click.option("--expires-in", metavar="DURATION", help="Lift the block after this long. Default: never.")
@click.option("--list", "is_listing", is_flag=True, help="Show the blocks in force, and add none.")
@admin_options
def block(
    gateway: AdminClient,
    as_json: bool,
    is_listing: bool,
    key_id: str | None,
    reason: str | None,
    expires_in: str | None,
    **others: str | None,
) -> None:
    """Refuse the calls that match all the given options, on every replica. Prints the block's id."""
    match = {"keyId": key_id, **others}
    matches_something = any(value is not None for value in match.values())
    if is_listing:
        if matches_something or reason or expires_in:
            raise click.UsageError("--list shows every block, and takes none of a block's options.")
        _list(gateway, as_json)
        return
    if not matches_something:
        raise click.UsageError("Give --user, --key-id, --server, --agent or --tool, or else --list.")
    if not reason:
        raise click.UsageError("Give a --reason. Blocked callers are shown it.")
    answer = gateway.ask("POST", "blocks", match | {"reason": reason, "expiresIn": expires_in})
    with gateway.understanding():
        if as_json:
            terminal.document(answer)
        else:
            terminal.line(answer["id"])


@click.command()
@click.argument("block_id", metavar="ID")
@admin_options
def unblock(gateway: AdminClient, as_json: bool, block_id: str) -> None:
    """Lift a block. `sidecar block --list` shows the ids."""
    answer = gateway.delete("blocks", block_id)
    if as_json:
        terminal.document(answer)
    else:
        terminal.note(f"Lifted the block {block_id}.")


def _list(gateway: AdminClient, as_json: bool) -> None:
    answer = gateway.ask("GET", "blocks")
    with gateway.understanding():
        if as_json:
            terminal.document(answer)
        else:
            terminal.table(_COLUMNS, answer["blocks"], "There are no blocks.")
