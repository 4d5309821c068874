"""A coverage-guided run of the parsers' claims: `make fuzz`. It fails on a crash, a false claim or a hang.

FUZZ_TARGETS names some of those in targets.py, and FUZZ_SECONDS is the time for each.
"""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path
from random import Random

import atheris

from tests.fuzz.mutation import with_one_change

with atheris.instrument_imports(include=["sidecar"]):
    from tests.fuzz.targets import TARGETS

SECONDS = int(os.environ.get("FUZZ_SECONDS", "60"))
CHOSEN = os.environ.get("FUZZ_TARGETS", "").split() or TARGETS
WORDS = (
    'data: |event:|id: |\r\n|\n\n|"method"|"Method"|"params"|"name"|"error"|"content"|"text"|"detail"|"loc"|'
    '"data"|"missing"|-32602|null|\\u006d|%2e|%25|%5c|../|token=|1h|ms|https://|localhost|ui://|:~:mcp=|'
    '"deleted":true,|"expiresAt":|"task_id":|"client_secret_post"|\\ud800|1e999|'
    '"$ref":"#"|"$anchor":|"$id":|"$async":true,|"formatMinimum":|"dependentSchemas":|"not":|{2,1}|(?<a>|'
    "${|:-|file:|~/|\\u0000|.map(x, |.all(x, |has(|type(|args.| ? "
)


def mutate(data, max_size, seed):
    random = Random(seed)
    changed = with_one_change(data, random) if random.random() < 0.5 else None
    return changed if changed and len(changed) <= max_size else atheris.Mutate(data, max_size)


def run(name, arguments, log):
    def check(data):
        try:
            TARGETS[name][0](data)
        except Exception:
            print(f"Input: {data!r}", flush=True)
            raise

    with log.open("w") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())
    atheris.Setup([name, *arguments], check, custom_mutator=mutate)
    atheris.Fuzz()


def fuzz(name):
    """In a fork, since the fuzzer ends its process, and instrumenting the package takes long."""
    _, seed = TARGETS[name]
    with tempfile.TemporaryDirectory() as scratch:
        corpus, words, log = Path(scratch, "corpus"), Path(scratch, "words"), Path(scratch, "log")
        corpus.mkdir()
        (corpus / "seed").write_bytes(seed)
        escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in WORDS.split("|"))
        words.write_text("".join(f'"{word}"\n' for word in escaped))
        flags = [
            f"-max_total_time={SECONDS}",
            "-timeout=5",
            f"-dict={words}",
            f"-artifact_prefix=.tools/{name}-",
        ]
        child = multiprocessing.get_context("fork").Process(
            target=run, args=(name, [str(corpus), *flags], log)
        )
        child.start()
        child.join()
        lines = log.read_text(errors="replace").splitlines()
    failure = [line for line in lines if not line.startswith(("#", "INFO", "WARNING"))]
    print(f"{name:17}", "\n".join(failure[-30:]) if child.exitcode else lines[-1], flush=True)
    return child.exitcode


sys.exit(max(abs(fuzz(name)) for name in CHOSEN))
