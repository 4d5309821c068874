"""The command line. Exit 0: fine. Exit 1: it ran and found a problem. Exit 2: bad usage or configuration."""

import click

from sidecar.cli.blocks import block, unblock
from sidecar.cli.calls import calls
from sidecar.cli.check import check
from sidecar.cli.explain import explain
from sidecar.cli.ignored import ignored
from sidecar.cli.keys import keys
from sidecar.cli.reset import reset
from sidecar.cli.schema import schema
from sidecar.cli.serve import serve
from sidecar.cli.status import status
from sidecar.cli.transfer import export, import_
from sidecar.cli.validate import validate
from sidecar.version import VERSION


@click.group(
    commands=[
        serve,
        validate,
        schema,
        status,
        check,
        block,
        unblock,
        keys,
        reset,
        explain,
        calls,
        ignored,
        export,
        import_,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(VERSION, prog_name="sidecar")
def main() -> None:
    """A gateway for MCP servers and A2A agents whose replicas act as one."""
