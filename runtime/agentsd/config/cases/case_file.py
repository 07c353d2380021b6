"""`Case` and `CaseFile`: an eval's cases, once they are read."""

import gzip
import hashlib
import io
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from pydantic import Field

from agentsd.config.cases.formats import TABLES
from agentsd.config.overlay import digest
from agentsd.config.schema.checks import CheckConfig, listed


def comparable(text: str) -> str:
    """A text without what `equals` leaves aside: case, outer spaces, and how its accents are encoded."""
    return unicodedata.normalize("NFC", text.strip().casefold())


def input_hash(say: str | list[str]) -> str:
    """A hash of what the user says, whatever its case and spacing.

    It decides what is held out, so a change to it would show the optimiser cases that it has been tested on.
    """
    turns = (" ".join(comparable(text).split()) for text in listed(say))
    return hashlib.sha256("\n".join(turns).encode()).hexdigest()


class Case(CheckConfig):
    """A check that may fail."""

    id: str = ""
    """Its name in reports. By default, a hash of the case."""
    labels: dict[str, str] = Field(default_factory=dict)
    """What to group the results by."""

    @cached_property
    def digest(self) -> str:
        """Equal for cases that are run and judged alike."""
        return digest(self.model_dump(mode="json", exclude_defaults=True, exclude={"id", "labels"}))

    def is_held_out(self, holdout: float) -> bool:
        """True for about this share of all inputs."""
        return int(input_hash(self.say)[:8], 16) < holdout * 16**8


@dataclass(frozen=True)
class CaseFile:
    """The valid cases of one file. They are kept packed, and made one at a time."""

    path: str
    count: int
    runs: int  # with their repeats
    packed: bytes = field(repr=False)  # JSON lines, in gzip

    @property
    def is_table(self) -> bool:
        """True if a case in it is one message, and the answer that is expected."""
        return self.path.lower().endswith(TABLES)

    def __iter__(self) -> Iterator[Case]:
        with gzip.GzipFile(fileobj=io.BytesIO(self.packed)) as lines:
            yield from map(Case.model_validate_json, lines)
