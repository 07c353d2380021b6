"""`LastBlobs`: the bytes last seen at each path, with their id. An unchanged file is not hashed or fetched again."""

from agentsd_watcher.objects import blob_id

_MOST_PATHS = 50_000


class LastBlobs:
    """Keeps one version for each path, so a file that changes often takes no more memory."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[str, bytes]] = {}

    def id(self, path: str, data: bytes) -> str:
        """The id that git gives these bytes."""
        last = self._last.get(path)
        object_id = last[0] if last and last[1] == data else blob_id(data)
        if not last or last[1] is not data:
            self.note(path, object_id, data)
        return object_id

    def content(self, path: str, object_id: str) -> bytes | None:
        """The blob's bytes, if it is the last that was seen at this path."""
        last = self._last.get(path)
        return last[1] if last and last[0] == object_id else None

    def note(self, path: str, object_id: str, data: bytes) -> bytes:
        """Keeps a blob, and returns its bytes."""
        if len(self._last) >= _MOST_PATHS:
            self._last.clear()  # Nothing tells which of them have been deleted.
        self._last[path] = object_id, data
        return data
