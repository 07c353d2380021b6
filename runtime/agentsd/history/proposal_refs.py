"""Where proposals lie among the refs."""

from agentsd.history.sources.source import Source

BRANCHES = "agentsd/proposals/"
ID_LENGTH = 10


def decided_ref(source: Source, commit: str) -> str:
    """The ref that keeps a proposal once it is decided."""
    return f"{source.namespace}decided/{commit[:ID_LENGTH]}"


def was_only_visited(source: Source, served: str, head: str) -> bool:
    """Whether `served` is a proposal that someone checked out and left again, which undoes nothing."""
    repo = source.repo
    is_open = source.trailers(served).proposed and not repo.refs.read(decided_ref(source, served))
    return bool(is_open) and not repo.descends(head, served)
