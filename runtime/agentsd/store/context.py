"""`context`: a durable mapping that the model is shown."""

import json
from collections.abc import Iterator, MutableMapping
from typing import Any

from sqlalchemy import Connection, delete, insert

from agentsd.errors import InvalidInput
from agentsd.store.database import Database
from agentsd.store.tables import context


class Context(MutableMapping[str, Any]):
    """Values are JSON. A read gives a copy, so a change to a list or dict counts only once it is assigned."""

    def __init__(self, database: Database, agent: str, encoded: dict[str, str]) -> None:
        self._database, self._agent, self._encoded = database, agent, encoded

    def __getitem__(self, key: str) -> Any:
        return json.loads(self._encoded[key])

    def __setitem__(self, key: str, value: Any) -> None:
        if not isinstance(key, str) or not key.isprintable():
            raise InvalidInput("a context key must be printable text")
        try:
            encoded = json.dumps(value, ensure_ascii=False, allow_nan=False).encode().decode()
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidInput(f"context[{key!r}] must be JSON: {error}") from None
        self._write(key, encoded)
        self._encoded[key] = encoded

    def __delitem__(self, key: str) -> None:
        del self._encoded[key]
        self._write(key, None)

    def __iter__(self) -> Iterator[str]:
        return iter(self._encoded)

    def __len__(self) -> int:
        return len(self._encoded)

    def __repr__(self) -> str:
        return repr(dict(self))

    def shown(self) -> str:
        """In a fixed order, so that a provider's prompt cache holds."""
        return "\n".join(f"{key}: {value}" for key, value in sorted(self._encoded.items()))

    def _write(self, key: str, value: str | None) -> None:
        def write(connection: Connection) -> None:
            connection.execute(delete(context).where(context.c.agent == self._agent, context.c.key == key))
            if value is not None:
                connection.execute(insert(context).values(agent=self._agent, key=key, value=value))

        self._database.enqueue(write)
