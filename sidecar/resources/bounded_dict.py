"""A table with a bound on its number of entries."""

from typing import TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class BoundedDict(dict[_Key, _Value]):
    """Write only with `put`. When it is full, the entry that was put longest ago is dropped."""

    def __init__(self, max_size: int) -> None:
        self._max_size = max_size

    def put(self, key: _Key, value: _Value) -> None:
        self.pop(key, None)
        self[key] = value
        if len(self) > self._max_size:
            del self[next(iter(self))]
