"""A complete HTTP reply."""

import json
from dataclasses import dataclass

from multidict import CIMultiDict

from tests.support.sse import parse_events


@dataclass
class Reply:
    status: int
    headers: CIMultiDict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def error(self):
        return self.json["error"]

    @property
    def events(self):
        return parse_events(self.body)

    @property
    def text(self):
        """The headers and the body, for looking for what must not leak."""
        lines = [f"{name}: {value}" for name, value in self.headers.items()]
        return "\n".join([*lines, self.body.decode(errors="replace")])
