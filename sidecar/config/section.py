"""The base of every block of the configuration."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

Block = Mapping[str, Any]
Conflicts = Iterator[tuple[str, str]]


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=to_camel,
        validate_by_name=True,
        hide_input_in_errors=True,
        use_attribute_docstrings=True,  # They are the descriptions in `sidecar schema`.
    )

    alternatives: ClassVar[tuple[str, ...]] = ()
    """Mutually exclusive keys, of which one is required. Overriding one removes the others."""
    may_be_empty: ClassVar[tuple[str, ...]] = ()
    """Keys for which `""` is a value of its own, and not the default."""

    @classmethod
    def conflicts(cls, block: Block) -> Conflicts:
        """Yield a key and a message for each conflict between keys.

        This runs on the unvalidated block, so that one bad value does not hide the other problems.
        """
        given = [key for key in cls.alternatives if key in block]
        if cls.alternatives and not given:
            first, *others = cls.alternatives
            yield first, f"is required, unless {' or '.join(others)} is set"
        for key in given[1:]:
            yield key, f"cannot be set together with {given[0]}; keep one of them"
