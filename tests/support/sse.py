"""Server-sent events, written and read without the gateway's own code."""

import json
import re
from collections import deque
from dataclasses import dataclass, field

EVENT_STREAM = "text/event-stream"
ACCEPT_EVENTS = {"Accept": EVENT_STREAM}


def event(message, id=None):
    """One event that carries `message` as JSON."""
    id_line = "" if id is None else f"id: {id}\n"
    return f"{id_line}data: {json.dumps(message)}\n\n".encode()


@dataclass
class Event:
    data: str
    name: str | None = None
    id: str | None = None

    @property
    def json(self):
        return json.loads(self.data)


@dataclass
class EventParser:
    """Reads as a browser does: an event that is never finished is never seen."""

    events: deque = field(default_factory=deque)
    comments: list = field(default_factory=list)
    _line: bytearray = field(default_factory=bytearray)
    _fields: list = field(default_factory=list)
    _after_cr: bool = False

    def feed(self, chunk):
        rest = chunk.removeprefix(b"\n") if self._after_cr else chunk
        self._after_cr = chunk.endswith(b"\r")
        *endings, unfinished = re.split(rb"\r\n|\r|\n", rest)
        for ending in endings:
            self._take_line((self._line + ending).decode())
            self._line.clear()
        self._line += unfinished

    def _take_line(self, line):
        name, _, value = line.partition(":")
        if not line:
            self._finish_event()
        elif not name:
            self.comments.append(value)
        else:
            self._fields.append((name, value.removeprefix(" ")))

    def _finish_event(self):
        last = dict(self._fields)
        if "data" in last:
            data = "\n".join(value for name, value in self._fields if name == "data")
            self.events.append(Event(data, last.get("event"), last.get("id")))
        self._fields.clear()


def parse_events(body):
    parser = EventParser()
    parser.feed(body)
    return list(parser.events)


class EventReader:
    """Reads the events of an aiohttp response as they arrive."""

    def __init__(self, response):
        self.response = response
        self._parser = EventParser()

    async def next(self):
        while not self._parser.events:
            await self._read_more()
        return self._parser.events.popleft()

    async def wait_for_comments(self, count):
        while len(self._parser.comments) < count:
            await self._read_more()

    async def rest(self):
        """Every event not yet taken, once the stream has ended."""
        self._parser.feed(await self.response.content.read())
        return list(self._parser.events)

    def hang_up(self):
        self.response.close()

    async def _read_more(self):
        chunk = await self.response.content.readany()
        assert chunk, "The stream ended"
        self._parser.feed(chunk)
