"""What the demo prints."""

import asyncio

from rich.console import Console
from rich.text import Text

READING_PAUSE = 1.2

console = Console(highlight=False, markup=False, soft_wrap=True)


class DemoFailed(Exception):
    pass


async def heading(title: str) -> None:
    if console.is_terminal:
        await asyncio.sleep(READING_PAUSE)
    console.print(f"\n{title}", style="bold")


def show(label: str, text: str, style: str = "") -> None:
    console.print(Text.assemble((f"   {label:<16} ", "cyan"), (text, style)))


def check(holds: bool, claim: str) -> None:
    """Print a claim about what was just shown, or end the demo if it is false."""
    if not holds:
        raise DemoFailed(f"This should have been true: {claim}")
    console.print(f"   ok: {claim}", style="green")


def closing(text: str) -> None:
    console.print(f"\n{text}", style="bold")


def failure(error: BaseException) -> None:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    console.print(f"\nThe demo failed. {error}", style="bold red")
