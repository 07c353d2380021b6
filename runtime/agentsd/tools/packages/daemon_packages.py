"""The daemon's own packages, which a worker imports wherever an agent's do not hide them. Every function blocks."""

from collections.abc import Mapping
from functools import cache
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

_WORKERS_IMPORT = ("langchain", "langchain-core", "langgraph", "pydantic")


@cache
def daemon_versions() -> Mapping[str, str]:
    """The version of each package that this process can import, by name."""
    found: dict[str, str] = {}
    for each in metadata.distributions():
        try:
            found.setdefault(canonicalize_name(each.metadata["Name"], validate=True), str(Version(each.version)))
        except (InvalidVersion, ValueError, TypeError, KeyError):
            continue  # A system's own packages may have anything in their metadata.
    return found


def misfits(installed: Mapping[str, str]) -> dict[str, str]:
    """The daemon's packages that a worker needs and that would break beside these versions, each with what it needs."""
    found, seen, left = {}, set(), list(_WORKERS_IMPORT)
    while left:
        if (name := left.pop()) in seen or name in installed:
            continue
        seen.add(name)
        for needed in _needs(name):
            other = canonicalize_name(needed.name)
            if other in installed and not needed.specifier.contains(installed[other], prereleases=True):
                found[name] = f"{other}{needed.specifier}"
            left.append(other)
    return found


@cache
def _needs(name: str) -> list[Requirement]:
    try:
        listed = map(Requirement, metadata.requires(name) or ())
    except metadata.PackageNotFoundError:
        return []
    return [each for each in listed if not each.marker or each.marker.evaluate({"extra": ""})]
