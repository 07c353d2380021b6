"""Reads one page of a long list, and counts the whole."""

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from sqlalchemy import Connection, Row, func

T = TypeVar("T")


class Page(NamedTuple, Generic[T]):
    """Some entries of a list, and the length of the whole list."""

    entries: list[T]
    total: int


def read_page(db: Connection, query: Any, limit: int | None, offset: int) -> tuple[Sequence[Row[Any]], int]:
    """A page of an ordered query's rows, and the number of all. One query gives both, so that it searches once."""
    counted = query.add_columns(func.count().over().label("total"))
    rows = db.execute(counted.limit(limit).offset(offset)).all()
    first = rows[0] if rows else db.execute(counted.limit(1)).first() if offset else None
    return rows, first.total if first else 0
