"""A clock that moves only when a test moves it."""

from datetime import datetime


class Clock:
    """Call it for Unix seconds."""

    def __init__(self, moment="2031-03-14T10:20:00Z"):
        self.set(moment)

    def __call__(self):
        return self._now

    def set(self, moment):
        self._now = datetime.fromisoformat(moment).timestamp()

    def advance(self, seconds):
        self._now += seconds
