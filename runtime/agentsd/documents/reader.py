"""Has a child process read documents, and remembers the results by the files' content."""

import contextlib
import hashlib
import json
import os
import posixpath
import signal
import subprocess
import sys
import threading
from collections import OrderedDict
from typing import Literal, NamedTuple

from agentsd.documents.limits import MOST_BYTES, MOST_MEMORY_BYTES, MOST_SECONDS
from agentsd.errors import Unavailable
from agentsd.util.text import one_line, well_formed

Kind = Literal["pdf", "docx", "html"]
KINDS: dict[str, Kind] = {".pdf": "pdf", ".docx": "docx", ".html": "html", ".htm": "html"}
SUFFIXES = (*KINDS, *map(str.upper, KINDS))
_ENTRY_CHARS = 500  # what an entry of a cache counts for beside its text


class Extract(NamedTuple):
    """A document's text, or the `cause` for which it has none. A PDF's pages are parted by form feeds."""

    text: str = ""
    title: str = ""
    scanned: tuple[int, ...] = ()  # the pages that are only pictures
    cause: str = ""  # It follows the file's name in a sentence.


def kind_of(name: str, data: bytes) -> Kind | None:
    """Which kind of document a file is, if any."""
    return "pdf" if data.startswith(b"%PDF-") else KINDS.get(posixpath.splitext(name)[1].lower())


def why_not_text(data: bytes) -> str | None:
    """The cause, if a file that is not UTF-8 looks like text in another encoding."""
    return None if b"\0" in data else "is not UTF-8, but perhaps in a Windows code page; save it as UTF-8"


class Extracts:
    """The extracts that were used last, up to so many characters in all. Any thread may use it."""

    def __init__(self, most_chars: int) -> None:
        self._room = most_chars
        self._kept: OrderedDict[str, Extract] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: str) -> Extract | None:
        """The extract under this key, if it is still kept."""
        with self._lock:
            if key in self._kept:
                self._kept.move_to_end(key)
            return self._kept.get(key)

    def clear(self) -> None:
        """Drops them all."""
        with self._lock:
            self._room += sum(len(each.text) + _ENTRY_CHARS for each in self._kept.values())
            self._kept.clear()

    def add(self, key: str, extract: Extract) -> None:
        """Keeps an extract, in place of the oldest if need be."""
        with self._lock:
            if key not in self._kept:
                self._kept[key] = extract
                self._room -= len(extract.text) + _ENTRY_CHARS
            while self._room < 0:
                self._room += len(self._kept.popitem(last=False)[1].text) + _ENTRY_CHARS


class DocumentReader:
    """Reads documents in one child process, which starts only if one is new. It blocks, and must be closed."""

    def __init__(self, cache: Extracts) -> None:
        self._cache = cache
        self._child: subprocess.Popen[bytes] | None = None

    def read(self, kind: Kind, data: bytes) -> Extract:
        """What a document holds. Raises `Unavailable` if the fault is the machine's, and not the file's."""
        if len(data) > MOST_BYTES:
            return Extract(cause=f"is larger than the limit of {MOST_BYTES:,} bytes")
        key = kind + hashlib.sha256(data).hexdigest()
        if (extract := self._cache.get(key)) is None:
            self._cache.add(key, extract := self._convert(kind, data))
        return extract

    def close(self) -> None:
        """Ends the child process."""
        child, self._child = self._child, None
        if child:
            with contextlib.suppress(BrokenPipeError), child:
                child.kill()

    def _convert(self, kind: Kind, data: bytes) -> Extract:
        child = self._child = self._child or _start()
        assert child.stdin and child.stdout
        with contextlib.suppress(BrokenPipeError):
            child.stdin.write(f"{kind} {len(data)} {MOST_SECONDS}\n".encode() + data)
            child.stdin.flush()
        line = child.stdout.readline()
        if not line.endswith(b"\n"):
            status = child.wait()
            self.close()
            return Extract(cause=_cause_of_death(status))
        found = json.loads(line)
        if "cause" in found:
            if "memory" in found["cause"]:  # What it still holds would count against the next document.
                self.close()
            return Extract(cause=found["cause"])
        text, title = (well_formed(found[key]).replace("\0", "") for key in ("text", "title"))
        return Extract(text, one_line(title, 200), tuple(found.get("scanned", ())))


def _start() -> subprocess.Popen[bytes]:
    """The child gets none of the daemon's variables, since they hold its secrets."""
    environment = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PYTHONHOME") if name in os.environ}
    try:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "agentsd.documents.converter"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            start_new_session=True,
        )
    except OSError as error:
        raise Unavailable(f"no process could be started to read a document: {error.strerror}") from None


def _cause_of_death(status: int) -> str:
    if -status in (signal.SIGPROF, signal.SIGALRM):
        return f"takes longer to read than the limit of {MOST_SECONDS} seconds"
    if -status in (signal.SIGKILL, signal.SIGTERM):
        raise Unavailable("the process that reads documents was stopped")
    return f"expands past the limit of {MOST_MEMORY_BYTES:,} bytes of memory, or is damaged"
