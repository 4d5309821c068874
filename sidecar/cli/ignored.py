import click

from sidecar.cli import terminal
from sidecar.cli.admin_client import AdminClient, admin_options

_COLUMNS = {
    "Id": "id",
    "Problem": "problem",
    "Bytes": "bytes",
    "Collection": "collection",
    "Record": "recordId",
    "Created": "createdAt",
}


@click.command()
@click.option("--remove", metavar="ID", help="Remove this one from the store, for good.")
@admin_options
def ignored(gateway: AdminClient, as_json: bool, remove: str | None) -> None:
    """Show the stored records that are damaged or not signed, or remove one."""
    answer = gateway.ask("GET", "ignored") if remove is None else gateway.delete("ignored", remove)
    with gateway.understanding():
        if as_json:
            terminal.document(answer)
        elif remove is None:
            terminal.table(_COLUMNS, answer["ignored"], "No stored record is ignored.")
        else:
            terminal.note(f"Removed the ignored record {remove}.")
