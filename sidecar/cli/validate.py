from pathlib import Path

import click

from sidecar import config
from sidecar.cli.options import BadConfiguration, config_option


@click.command()
@config_option
def validate(config_file: Path | None) -> None:
    """Check the configuration, and report every problem at once."""
    try:
        loaded = config.load(config_file)
    except config.ConfigError as error:
        raise BadConfiguration(error) from None
    for warning in loaded.warnings:
        click.echo(f"Warning: {warning}", err=True)
    checked = loaded.config
    counts = {
        "MCP server": len(checked.mcp_servers),
        "agent": len(checked.agents),
        "group": len(checked.groups),
        "user": len(checked.users.inline),
    }
    contents = ", ".join(f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items())
    click.echo(f"The configuration is valid: {contents}; state in {'Redis' if checked.redis else 'memory'}.")
