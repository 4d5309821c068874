import asyncio
from importlib.util import find_spec
from pathlib import Path

import click

from sidecar import config
from sidecar.check import calls, files, subject
from sidecar.cli import terminal
from sidecar.cli.options import BadConfiguration, BadInput, config_option

_PATH = click.Path(path_type=Path, readable=False)
_NEEDS_PIN = "--update-pin needs --pin FILE, or a server that has a pin."


@click.command()
@click.argument("name_or_url")
@config_option
@click.option("--strict", is_flag=True, help="Count warnings as errors.")
@click.option(
    "--pin",
    "pin_file",
    type=_PATH,
    metavar="FILE",
    help="Fail if the tools differ from FILE's. Default: the server's pin.",
)
@click.option("--update-pin", is_flag=True, help="Write the pin file from the tools as they are now.")
@click.option(
    "--calls",
    "calls_file",
    type=_PATH,
    metavar="FILE",
    help="Run a YAML list of {tool, arguments, isError}. Without it, no tool is called.",
)
@click.option("--evidence", type=_PATH, metavar="DIR", help="Write tool-contract.json and transcript.json.")
@click.option(
    "--timeout",
    type=config.parse_duration,
    metavar="DURATION",
    help="The longest silence from the server. Default: its requestTimeout, or 30s for a URL.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
def check(
    name_or_url: str,
    config_file: Path | None,
    strict: bool,
    pin_file: Path | None,
    update_pin: bool,
    calls_file: Path | None,
    evidence: Path | None,
    timeout: float | None,
    as_json: bool,
) -> None:
    """Check the tools of an MCP server: one in the configuration, or one at a URL.

    Exits with 1 if the server cannot be reached, has an error or differs from its pin.
    """
    if timeout == 0:
        raise click.BadParameter("must be more than 0", param_hint="--timeout")
    if not find_spec("jsonschema"):
        raise BadInput("This command needs the check extra: pip install 'mcp-a2a-sidecar[check]'")
    from sidecar.check import display, run
    from sidecar.check.pin import Pin

    try:
        server = _find_server(name_or_url, config_file)
    except subject.UnknownServer as error:
        raise BadInput(f"{error} {_NEEDS_PIN}" if update_pin and not pin_file else str(error)) from None
    pin_file = pin_file or server.server.pin
    if update_pin and not pin_file:
        raise click.UsageError(_NEEDS_PIN)
    try:
        pin = Pin(pin_file, update_pin) if pin_file else None
        plan = run.Plan(strict, pin, calls.read(calls_file) if calls_file else [], evidence)
        server = server.with_timeout(timeout) if timeout else server
        report = asyncio.run(run.Check(server, plan, terminal.note).run())
    except (files.BadFile, config.ConfigError) as error:
        raise BadInput(str(error)) from None
    except run.CheckFailed as failure:
        line = display.one_line(str(failure))
        if as_json:
            click.echo(files.as_json({"formatVersion": run.FORMAT_VERSION, "ok": False, "failure": line}))
        raise click.ClickException(line) from None
    click.echo(files.as_json(report) if as_json else display.render(report))
    raise SystemExit(0 if report["ok"] else 1)


def _find_server(name_or_url: str, config_file: Path | None) -> subject.CheckedServer:
    if config_file and subject.is_url(name_or_url):
        terminal.note("Warning: --config is not read for a URL. Give a server's name to use its credentials.")
    try:
        return subject.find(name_or_url, config_file)
    except config.ConfigError as error:
        failure = BadConfiguration(error)
        if any(
            not problem.startswith(("config:", f"mcpServers.{name_or_url}.")) for problem in error.problems
        ):
            advice = (
                f"The whole configuration must load, with every secret, even to check only {name_or_url}. "
                "Fix the above, or give a file that holds this server alone."
            )
            raise BadInput(f"{failure.message}\n{advice}") from None
        raise failure from None
    except OSError as error:
        raise BadInput(f"The configuration could not be read: {error}") from None
