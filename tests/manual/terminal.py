"""Running the manual's shell examples in `sh`. Only their addresses are changed, to free loopback ports."""

import re
import shlex
import sys

from tests.manual.examples import EXAMPLES
from tests.support import forks
from tests.support.no_shedding import NEVER_SHEDS
from tests.support.processes import CHECKOUT, ServerProcess


def example(page, heading, language="sh", position=0):
    return [each for each in EXAMPLES if each[:3] == (page, heading, language)][position]


# Those that test_terminal.py runs.
IN_A_TERMINAL = {
    "start": example("README", "Your first gateway"),
    "call": example("README", "Your first gateway", position=1),
    "status": example("admin", "Commands"),
    "check": example("check", "Checking a server's tools"),
    "serve": example("operating", "Operating"),
    "trace": example("operating", "Tracing"),
    "transfer": example("records", "Export and import"),
}
_INSTALLATION = re.compile(r"^(pip install |\. \.venv/bin/activate ).*\n", re.M)


class Terminal(ServerProcess):
    """One example in a new directory with `files` in it. It is ready once a gateway listens on `port`.

    `addresses` maps each address in the manual to its replacement. Lines that install the project are left
    out, because the tests run from an installation. tests/e2e/test_installation.py makes new ones.
    """

    may_fork = False

    def __init__(self, name, *, files=None, addresses=None, env=None):
        super().__init__(env)
        self.env |= {"SIDECAR_LISTEN": self.address, "PYTHONPATH": str(CHECKOUT)}
        self._addresses = {"--listen :8080": f"--listen {self.address}", **(addresses or {})}
        self._script = self._moved(_INSTALLATION.sub("", IN_A_TERMINAL[name].text))
        (self.directory / "examples").symlink_to(CHECKOUT / "examples")
        for file, text in (files or {}).items():
            (self.directory / file).write_text(self._moved(text))

    def _moved(self, text):
        text = re.sub("|".join(map(re.escape, self._addresses)), lambda old: self._addresses[old[0]], text)
        assert not re.search(r"://(?!127\.0\.0\.1:)|:8080\b", text), "an address was not replaced"
        return text

    def command(self):
        programs = {
            "python": shlex.join(forks.forked([sys.executable, "-P"])),
            "sidecar": shlex.join(forks.forked(NEVER_SHEDS, forks.GATEWAY)),
            "curl": "command curl --disable --noproxy '*' --fail --silent --show-error",
        }
        functions = "".join(f'{name}() {{ {program} "$@"; }}\n' for name, program in programs.items())
        return ["sh", "-euc", functions + self._script]

    def is_ready(self):
        return f"listening on {self.url}" in self.stderr

    def output(self):
        """Run an example that ends by itself, every line of which must succeed."""
        try:
            assert self.launch().wait() == 0, self.stdout + self.stderr
            return self.stdout
        finally:
            self.close()
