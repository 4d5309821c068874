"""The two versions under test, and how to run each."""

import asyncio
import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.forks import GATEWAY, forked
from tests.support.processes import CHECKOUT, PATIENCE, GatewayProcess

INSTALLATION = CHECKOUT / ".tools/released"
_DESCRIBE = Path(__file__).with_name("describe.py")


@dataclass(frozen=True)
class Version:
    name: str
    source: Path
    python: tuple
    variables: dict = field(default_factory=dict)

    def read(self, path):
        return (self.source / path).read_text()

    def code_blocks(self, page, language):
        return re.findall(rf"^```{language}\n(.*?)^```", self.read(page), re.M | re.S)

    def manual_blocks(self, language):
        """The code blocks of the README and of every page under docs/, by page and number."""
        pages = ["README.md", *sorted(f"docs/{page.name}" for page in self.source.glob("docs/*.md"))]
        return {
            f"{page}, block {number}": block
            for page in pages
            for number, block in enumerate(self.code_blocks(page, language), 1)
        }

    def gateway(self, config):
        return GatewayProcess(config, program=[*self.python, "-m", "sidecar"], env=self.variables)

    def run_python(self, *arguments, cwd, variables=None, input=""):
        command = forked([*self.python, *arguments], GATEWAY)
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("SIDECAR_")}
        return subprocess.run(
            command,
            cwd=cwd,
            env=inherited | self.variables | (variables or {}),
            input=input,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )

    async def sidecar(self, *arguments, **options):
        """Run a command in a thread, so that a server in the test's own loop can answer it."""
        return await asyncio.to_thread(self.run_python, "-m", "sidecar", *arguments, **options)

    def describe(self, subject, argument=None):
        """What the function `subject` of describe.py returns in this version."""
        finished = self.run_python(_DESCRIBE, subject, cwd=_DESCRIBE.parent, input=json.dumps(argument))
        assert finished.returncode == 0, f"{self.name}: {finished.stderr}"
        return json.loads(finished.stdout)


# -I ignores PYTHONPATH and the working directory, either of which may hold the working tree.
RELEASED = Version("released", INSTALLATION / "source", (INSTALLATION / "venv/bin/python", "-I"))
# PYTHONPATH, because the environment's editable install may belong to another checkout.
CURRENT = Version("current", CHECKOUT, (sys.executable,), {"PYTHONPATH": str(CHECKOUT)})
VERSIONS = (RELEASED, CURRENT)
