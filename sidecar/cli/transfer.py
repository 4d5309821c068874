"""`sidecar export` and `sidecar import`: through a gateway, or straight at the store that a file names."""

import asyncio
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar

import click
from click.core import ParameterSource

from sidecar.cli import terminal
from sidecar.cli.admin_client import AdminClient, admin_options
from sidecar.cli.options import BadInput, load_config

if TYPE_CHECKING:
    from sidecar.store.records import Storage

_IMPORT_TIMEOUT_SECONDS = 300
_Result = TypeVar("_Result")

_store_option = click.option(
    "--config",
    "config_file",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="Use the Redis or the dataDir of this configuration directly, with no gateway.",
)


@click.command("export")
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path), default="-")
@_store_option
@admin_options
def export(gateway: AdminClient, as_json: bool, file: Path, config_file: Path | None) -> None:
    """Write every record, such as keys and blocks, to FILE or to standard output.

    Nothing is written unless the export is complete. Only its owner can read the file.
    """
    is_stdout = str(file) == "-"
    try:
        with tempfile.TemporaryDirectory(dir=None if is_stdout else file.parent) as directory:
            draft = Path(directory, "export")
            draft.touch(0o600)
            with draft.open("r+b") as output:
                if config_file:
                    _at_store(config_file, lambda storage, _: _write_export(storage, output))
                else:
                    with gateway.open("GET", "export") as reply:
                        shutil.copyfileobj(reply, output)
                summary = _summary(output)
                if is_stdout:
                    _print(output)
                os.fsync(output.fileno())
            if not is_stdout:
                draft.replace(file)
    except OSError as error:
        raise click.ClickException(f"Cannot write {file}: {error.strerror}") from None
    if summary["damaged"]:
        terminal.note(
            f"Warning: damaged entries, which no gateway reads, were left out: {summary['damaged']}."
        )
    if as_json and not is_stdout:
        terminal.document(summary)
    else:
        terminal.note(f"Records exported: {summary['count']}.")


@click.command("import")
@click.argument("file", type=click.File("rb"))
@click.option(
    "--unauthenticated",
    type=click.Choice(["refuse", "skip", "sign"]),
    default="refuse",
    show_default=True,
    help="What to do with records that no encryptionKey of the store signed. sign needs --config.",
)
@_store_option
@admin_options
def import_(
    gateway: AdminClient, as_json: bool, file: IO[bytes], unauthenticated: Any, config_file: Path | None
) -> None:
    """Merge the export in FILE, or on standard input for -, into the store. Nothing deleted there returns."""
    if config_file:
        from sidecar.store.records import import_records

        result = _at_store(
            config_file,
            lambda storage, keys: import_records(storage, file, keys, unauthenticated=unauthenticated),
        )._asdict()
    else:
        query = {"unauthenticated": unauthenticated}
        with gateway.open(
            "POST",
            "import",
            file.read(),
            query,
            media_type="application/jsonl",
            timeout=_IMPORT_TIMEOUT_SECONDS,
        ) as reply:
            result = gateway.read(reply)
    with gateway.understanding():
        if as_json:
            terminal.document(result)
        else:
            terminal.note(
                "Records written: {written}. Unchanged: {unchanged}. Skipped: {skipped}.".format(**result)
            )


def _at_store(config_file: Path, work: Callable[["Storage", list[bytes]], Awaitable[_Result]]) -> _Result:
    """Run `work` with the configuration's storage and encryption keys."""
    # Slow to import, and the other commands do without them.
    from sidecar.store.interface import StoreDown
    from sidecar.store.records import TransferError, open_storage

    if click.get_current_context().get_parameter_source("url") is ParameterSource.COMMANDLINE:
        raise click.UsageError("Give --url to go through a gateway, or --config to use its store, not both.")
    settings = load_config(config_file).config
    if not (settings.redis or settings.data_dir):
        raise BadInput(f"{config_file} has neither redis nor dataDir, so only a running gateway has records.")

    async def run() -> _Result:
        storage = open_storage(settings.redis, settings.data_dir)
        try:
            return await work(storage, settings.record_keys)
        finally:
            await storage.close()

    try:
        return asyncio.run(run())
    except TransferError as error:
        raise BadInput(terminal.visible(f"{error}.")) from None
    except StoreDown as error:
        raise click.ClickException(terminal.visible(f"The store is unavailable: {error}")) from None


async def _write_export(storage: "Storage", output: IO[bytes]) -> None:
    from sidecar.store.records import export_records

    async for line in export_records(storage):
        output.write(line)


def _summary(export: IO[bytes]) -> dict[str, int]:
    """The last line of a complete export."""
    export.seek(max(export.tell() - 200, 0))
    try:
        last = json.loads(export.read().splitlines()[-1])
        return {name: int(last[name]) for name in ("count", "damaged")}
    except (ValueError, LookupError, TypeError):
        raise click.ClickException("The export was cut short, so nothing was written. Try again.") from None


def _print(export: IO[bytes]) -> None:
    export.seek(0)
    is_terminal = sys.stdout.isatty()
    for line in export:
        click.echo(terminal.visible(line.decode(errors="replace").rstrip()) if is_terminal else line.rstrip())
