import asyncio
import signal
import sys

from examples.demo import narration
from examples.demo.scenes import SCENES
from examples.demo.stage import Stage, set_stage


async def play(stage: Stage) -> None:
    for number, scene in enumerate(SCENES, start=1):
        await narration.heading(f"{number}. {scene.__doc__}")
        async with asyncio.timeout(60):
            await scene(stage)


def main() -> int:
    # Every way of being stopped becomes Ctrl-C, which asyncio and the stage both clean up after.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        with set_stage() as stage:
            asyncio.run(play(stage))
    except* KeyboardInterrupt:
        narration.closing("Interrupted. Everything that the demo started has stopped.")
        status = 130
    except* narration.DemoFailed as failures:
        narration.failure(failures)
        status = 1
    else:
        narration.closing("Done, and everything has stopped. The configuration was examples/sidecar.yaml.")
        status = 0
    return status


sys.exit(main())
