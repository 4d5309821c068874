from pathlib import Path

import click

from sidecar.cli.options import config_option, load_config


@click.command()
@config_option
@click.option("--no-secrets", is_flag=True, help="Read no secret, certificate or users file, as in CI.")
def validate(config_file: Path | None, no_secrets: bool) -> None:
    """Check the configuration, and report every problem at once."""
    loaded = load_config(config_file, secrets=not no_secrets)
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
    verdict = "valid, apart from its secrets, which were not read" if no_secrets else "valid"
    click.echo(
        f"The configuration is {verdict}: {contents}; state in {'Redis' if checked.redis else 'memory'}."
    )
