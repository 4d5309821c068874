"""Options and errors that several commands share."""

from pathlib import Path

import click

from sidecar.config import ConfigError, Loaded, load

config_option = click.option(
    "--config",
    "config_file",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="A YAML or JSON file. Default: SIDECAR_CONFIG.",
)


class BadInput(click.ClickException):
    exit_code = 2


class BadConfiguration(BadInput):
    def __init__(self, error: ConfigError) -> None:
        count = "1 problem" if len(error.problems) == 1 else f"{len(error.problems)} problems"
        super().__init__("\n  ".join([f"The configuration has {count}:", *error.problems]))


def load_config(config_file: Path | None, *, secrets: bool = True) -> Loaded:
    try:
        return load(config_file, secrets=secrets)
    except ConfigError as error:
        raise BadConfiguration(error) from None
    except OSError as error:
        raise click.ClickException(f"The configuration could not be read: {error}") from None
