"""Checking a shell example without running it: its commands, flags, files and names must exist."""

import os
import re
import shlex
import shutil
import subprocess
import tomllib
from functools import cache, reduce
from itertools import groupby, pairwise, takewhile

import click
import yaml

from sidecar.cli import main
from sidecar.version import VERSION
from tests.deploy.support.chart import CHART
from tests.deploy.support.programs import run
from tests.support.processes import CHECKOUT

_SUBSTITUTION = re.compile(r"\$\(([^()]*)\)")
_PLAIN_PROGRAMS = {".", "cat", "export", "openssl", "python", "read"}


def check(script):
    subprocess.run(["sh", "-n"], input=script, text=True, check=True)
    for program, *arguments in _commands(script):
        if program not in _PLAIN_PROGRAMS:
            assert program in _CHECKS, f"Nothing here can check a command of {program}"
            _CHECKS[program](arguments)
        for path in re.findall(r"(?<!\S)(?:deploy|examples)/\S+", " ".join(arguments)):
            assert (CHECKOUT / path).exists(), path


def _commands(script):
    """The words of each simple command, without its variables and redirections."""
    for inner in _SUBSTITUTION.findall(script):
        yield from _commands(inner)
    script = re.sub(r"\\\n| +# .*", " ", _SUBSTITUTION.sub("VALUE", script))
    lexer = shlex.shlex(script, posix=True, punctuation_chars="&|;<>\n")
    lexer.whitespace, lexer.whitespace_split = " ", True
    for is_separator, words in groupby(lexer, lambda word: not word.strip("&|;\n")):
        words = list(takewhile(lambda word: word not in ("<", ">"), words))
        while words and re.match(r"\w+=", words[0]):
            del words[0]
        if words and not is_separator:
            yield words


def _flags(arguments):
    return {word.partition("=")[0] for word in arguments if word.startswith("-")}


def _values(arguments, flag):
    return [value for before, value in pairwise(arguments) if before == flag]


def _sidecar(arguments):
    command = main.commands[arguments[0]]
    given, extra, _ = command.make_parser(click.Context(command)).parse_args(arguments[1:])
    assert extra == []
    for parameter in command.params:
        if isinstance(parameter.type, click.Choice) and isinstance(given.get(parameter.name), str):
            parameter.type.convert(given[parameter.name], parameter, None)


def _make(arguments):
    assert re.search(f"^{arguments[0]}:", (CHECKOUT / "Makefile").read_text(), re.M)


def _pip(arguments):
    [extras] = re.fullmatch(r"install \.(?:\[(.+)\])?", " ".join(arguments)).groups()
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    assert not extras or set(extras.split(",")) <= project["optional-dependencies"].keys()


@cache
def _helm_flags(command):
    return set(re.findall(r"--[\w-]+", run("helm", command, "--help").stdout))


def _helm(arguments):
    assert _flags(arguments) <= _helm_flags(arguments[0])
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    for setting in _values(arguments, "--set"):
        reduce(dict.__getitem__, setting.partition("=")[0].split("."), values)


@cache
def _kubectl_flags(*command):
    environment = os.environ | {"KUBECONFIG": os.devnull}
    text = subprocess.check_output(["kubectl", *command, "--help"], env=environment, text=True)
    return set(re.findall(r"(?<!\S)--?[\w-]+", text))


def _kubectl(arguments):
    """Its own flags are checked only where it is installed. What it runs in a pod always is."""
    flag, _namespace, *own = takewhile(lambda word: word != "--", arguments)
    assert flag in ("-n", "--namespace")
    if shutil.which("kubectl"):
        assert _flags(own) <= _kubectl_flags(*own[: 3 if own[0] == "create" else 1])
    if in_pod := arguments[len(own) + 3 :]:
        check(in_pod[2] if in_pod[:2] == ["sh", "-c"] else shlex.join(in_pod))


def _docker(arguments):
    """Docker itself is not asked, since even its help may call a daemon."""
    for position, word in enumerate(arguments):
        if "mcp-a2a-sidecar" in word:
            assert word.endswith(f":{VERSION}")
            if arguments[0] == "run":
                _sidecar(arguments[position + 1 :])


_CHECKS = {
    "docker": _docker,
    "helm": _helm,
    "kubectl": _kubectl,
    "make": _make,
    "pip": _pip,
    "sidecar": _sidecar,
}
