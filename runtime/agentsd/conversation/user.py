"""An end user, as the caller's backend vouches for one."""

import json
from collections.abc import Mapping
from typing import Any, Self

from agentsd.errors import InvalidInput

_MOST_ATTRIBUTE_CHARS = 16_000


class User(str):
    """A user's id, which also has the user's attributes."""

    attributes: Mapping[str, Any]

    def __new__(cls, id: str, attributes: Mapping[str, Any] | None = None) -> Self:
        user = super().__new__(cls, id)
        user.attributes = dict(attributes or {})
        return user

    @classmethod
    def of(cls, given: object, attributes: Mapping[str, Any] | None = None) -> Self:
        """A user from an id, or from a mapping of `id` and attributes. Raises `InvalidInput`."""
        if isinstance(given, Mapping):
            attributes = {**given, **(attributes or {})}
            given = given.get("id")
        id = str(given) if isinstance(given, str | int) and not isinstance(given, bool) else ""
        if not (0 < len(id) <= 200 and id.isprintable() and id == id.strip()):
            raise InvalidInput("a user's id is 1 to 200 printable characters, with no space at either end")
        try:
            text = json.dumps({key: value for key, value in (attributes or {}).items() if key != "id"}, allow_nan=False)
        except (TypeError, ValueError, RecursionError):
            raise InvalidInput("a user's attributes must be JSON") from None
        if len(text) > _MOST_ATTRIBUTE_CHARS:
            raise InvalidInput(f"a user's attributes are larger than the limit of {_MOST_ATTRIBUTE_CHARS:,} characters")
        return cls(id, json.loads(text))

    @property
    def id(self) -> str:
        """The id as a plain string."""
        return str(self)

    def as_dict(self) -> dict[str, Any]:
        """The id and the attributes in one mapping, as `of` takes it."""
        return {**self.attributes, "id": self.id}
