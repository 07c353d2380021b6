"""Works out which files `rollback --to` writes in a work tree: the agent's own, and a pin for those that it shares."""

import contextlib
from collections.abc import Collection
from functools import cache

from agentsd.config import layout
from agentsd.config.cases.reading import parse_cases
from agentsd.config.local_pin import LocalPin, moved_listing
from agentsd.config.overlay import digest
from agentsd.config.spec import Spec
from agentsd.errors import ConfigError
from agentsd.history.baseline import last_served
from agentsd.history.sources.source import Source
from agentsd.history.trailers import trailers_of
from agentsd_watcher import Commit, FileReading, Files
from agentsd_watcher.listing import covers, members

_KEPT_DEPTH = 20


def restoring_files(source: Source, wanted: Spec, commit: str) -> tuple[Spec, Files]:
    """The spec that will serve, and the files to write for it. Blocks."""
    name, disk = wanted.name, FileReading(source.folder.read)
    top = {path: wanted.contents[path] for path in (*layout.base_paths(name), wanted.overlay_path)}
    referred = {path: data for path, data in wanted.contents.items() if path not in top}
    referred |= _present_cases(wanted, disk)
    shared = _shared(source, name, referred, disk) - wanted.case_paths
    own = {path: data for path, data in referred.items() if path not in shared}

    pin: dict[str, bytes | None] = {layout.local_pin_path(name): None}
    if is_pinned := any(not _same_text(disk.look(path), referred[path]) for path in shared):
        pin[layout.local_pin_path(name)] = LocalPin.of(commit, top[wanted.base_path], own, wanted.case_paths).render()
        for path in shared:
            data = referred[path]
            copy = moved_listing(data, "", layout.pinned_copy(name, "")) if layout.is_listing(path) else data
            pin[layout.pinned_copy(name, path)] = copy
    kept = {} if is_pinned else {path: disk.read(path) for path in shared}
    spec = source.loader.load(name, {**top, **own, **kept, **pin}.get)
    assert spec

    strays = [path for each in own if layout.is_listing(each) for path in members(disk.read(each))]
    files = {**dict.fromkeys([*pin_files(source, name), *strays]), **top, **own, **pin}
    # What a person has left uncommitted stays so, unless a fresh clone needs it to see that the pin holds.
    needless = (
        set() if is_pinned else {path for path in files if disk.look(path) == files[path]} - {wanted.overlay_path}
    )
    if source.repo.obstacle():
        needless = set()  # In a merge the disk says nothing of what the files will be.
    return spec, {path: data for path, data in files.items() if path not in needless and not layout.is_listing(path)}


def _present_cases(wanted: Spec, disk: FileReading) -> Files:
    """The files of cases that are on disk and valid. They are no behaviour, so a rollback leaves them as they are."""
    found = {}
    for path in wanted.case_paths:
        if isinstance(data := disk.look(path), bytes):
            with contextlib.suppress(ConfigError):
                parse_cases(path, data, wanted.limits)
                found[path] = data
    return found


def pin_files(source: Source, name: str) -> list[str]:
    """The paths of an agent's pin and its copies, as far as they are on disk."""
    folder = source.folder.path
    found = [folder / layout.local_pin_path(name), *(folder / layout.pinned_copy(name, "")).rglob("*")]
    return [str(file.relative_to(folder)) for file in found if file.is_file()]


def paths_of_others(source: Source, name: str) -> dict[str, set[str]]:
    """The paths that each other agent reads, or would once it is mended or unpinned."""
    found = {}
    for other in layout.agent_names(source.names()) - {name}:
        seen = FileReading(source.reader(other))
        try:
            spec = source.loader.load(other, seen.read)
        except ConfigError:
            served = last_served(source, other)
            spec = served.spec if served else None
        found[other] = {*seen.seen, *(spec.contents if spec else ())}
    return found


def _shared(source: Source, name: str, referred: Files, disk: FileReading) -> set[str]:
    """Those of the paths whose change another agent would notice. A folder is shared whole, or not at all."""
    theirs = set[str]().union(*paths_of_others(source, name).values()) if referred else set()
    if not theirs:
        return set()
    listings = [path for path in theirs if layout.is_listing(path)]
    real = {source.folder.route(path).real for path in theirs}

    @cache
    def is_theirs(path: str) -> bool:
        place = source.folder.route(path).real
        return place in real or any(covers(listing, path) for listing in listings)

    shared = set(filter(is_theirs, referred))
    for listing in filter(layout.is_listing, referred):
        inside = members(referred[listing])
        if listing in shared or any(map(is_theirs, [*inside, *members(disk.read(listing))])):
            shared |= {listing, *inside}
    return shared


def _same_text(on_disk: bytes | str | None, wanted: bytes | None) -> bool:
    """A commit may have other line ends than the checkout."""
    if isinstance(on_disk, bytes) and wanted is not None:
        return on_disk.replace(b"\r\n", b"\n") == wanted.replace(b"\r\n", b"\n")
    return on_disk == wanted


def reads(paths: Collection[str], path: str) -> bool:
    """True if an agent that reads `paths` would notice a file at `path`."""
    return path in paths or any(covers(each, path) for each in paths if layout.is_listing(each))


def edited_since(source: Source, spec: Spec, rollback: Commit, first: Commit) -> bool:
    """True if a person edited the files after a rollback. Git putting back files that once served is no edit."""
    if trailers_of(rollback).deferred == disk_digest(source, spec):
        return False
    try:
        on_disk = {path: source.folder.read(path) for path in spec.files if path != spec.overlay_path}
    except OSError:
        return True
    repo = source.repo
    served = [*first.parents]
    if not repo.differing(repo.head(), on_disk):
        served += repo.refs.under(source.kept_ref(spec.name, ""), newest=_KEPT_DEPTH).values()
    return all(repo.differing(commit, on_disk) for commit in served)


def disk_digest(source: Source, spec: Spec) -> str:
    """A digest of the base files on disk, to tell later whether a person has edited them."""
    reading = FileReading(source.folder.read)
    return digest([repr(reading.look(path)) for path in sorted(spec.files) if path != spec.overlay_path])
