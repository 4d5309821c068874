from functools import partial
from pathlib import Path

import click

from sidecar import config
from sidecar.cli.options import BadConfiguration, config_option


@click.command()
@config_option
@click.option("--listen", metavar="HOST:PORT", help="Where to listen; :8080 is every interface.")
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
    show_default=True,
)
@click.option(
    "--drain-delay",
    type=config.parse_duration,
    metavar="DURATION",
    default="5s",
    show_default=True,
    help="How long to go on serving after SIGTERM, while load balancers notice /readyz.",
)
@click.option(
    "--shutdown-timeout",
    type=config.parse_duration,
    metavar="DURATION",
    default="30s",
    show_default=True,
    help="How long calls in flight then have to finish.",
)
def serve(
    config_file: Path | None, listen: str | None, log_level: str, drain_delay: float, shutdown_timeout: float
) -> None:
    """Run the gateway."""
    from sidecar.server import process  # Slow to import, and the other commands do without it.

    try:
        process.run(
            partial(config.load, config_file, {"listen": listen}), log_level, drain_delay, shutdown_timeout
        )
    except config.ConfigError as error:
        raise BadConfiguration(error) from None
    except process.CannotListen as error:
        raise click.ClickException(str(error)) from None
