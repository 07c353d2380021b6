"""The routes that read the directory and its history: log, a commit's diff, blame, and ignored files."""

from typing import Annotated

from fastapi import FastAPI, Query, Request

from agentsd.config import layout
from agentsd.errors import Unavailable
from agentsd.history.blame import BlameEntry
from agentsd.history.blame_turns import blame_with_turns
from agentsd.history.commit_pages import MOST_COMMITS, CommitDetails, CommitPage, CommitPages
from agentsd.history.evidence import read_evidence
from agentsd.history.log import LogEntry
from agentsd.history.log import log as agent_log
from agentsd.history.sources.source import Source
from agentsd.registry.registry import Registry
from agentsd.rollouts.ratings import ChangeStats, stats_by_change
from agentsd.server.access import READ, principal_of
from agentsd.server.requests import Limit
from agentsd.server.routing import route
from agentsd.store.store import Store
from agentsd.util.shapes import TypedDict
from agentsd.util.text import well_formed
from agentsd.util.threads import Worker, in_thread


class IgnoredFile(TypedDict):
    """A YAML file that is no agent because of its name."""

    file: str
    reason: str


def add_routes(app: FastAPI, registry: Registry, source: Source, git: Worker, store: Store) -> None:
    """Adds the routes that read the repository."""
    pages = CommitPages(source)

    @route(app, "GET /api/agents/{name}/log", READ)
    async def log(name: str, limit: Limit = 50) -> list[LogEntry]:
        """List an agent's commits, newest first."""
        return await store.conversations.resolve_aliases(
            await git.run(agent_log, source, registry.get(name).name.partition(".")[0], limit)
        )

    @route(app, "GET /api/log", READ)
    async def whole_log(limit: Limit = 50) -> list[LogEntry]:
        """List the commits of all agents, newest first."""
        return await store.conversations.resolve_aliases(await git.run(agent_log, source, None, limit))

    @route(app, "GET /api/agents/{name}/commits", READ)
    async def commits(
        name: str,
        limit: Annotated[int, Query(ge=1, le=MOST_COMMITS)] = 50,
        offset: Annotated[int, Query(ge=0)] = 0,
        since: Annotated[
            float | None, Query(description="Keeps to the commits made at or after this Unix time.")
        ] = None,
    ) -> CommitPage:
        """Get a page of an agent's commits and their total, of all time or since a Unix time."""
        page = await git.run(pages.page, registry.get(name).name.partition(".")[0], offset, limit, since)
        return {**page, "commits": await store.conversations.resolve_aliases(page["commits"])}

    @route(app, "GET /api/agents/{name}/commits/{revision}", READ)
    async def commit(request: Request, name: str, revision: str) -> CommitDetails:
        """Get a commit, with its effect on the configuration."""
        found, note = await git.run(pages.commit, registry.get(name).name.partition(".")[0], revision)
        [evidence] = await read_evidence(store.evals, [note])
        if evidence:  # That of a shared file has the cases of every agent that reads it.
            evals = [it for it in evidence["evals"] if it["agent"] == name or principal_of(request).sees(it["agent"])]
            found["evidence"] = {**evidence, "evals": evals}
        [resolved] = await store.conversations.resolve_aliases([found])
        return resolved

    @route(app, "GET /api/agents/{name}/stats/by-change", READ)
    async def stats(name: str) -> list[ChangeStats]:
        """List turns, errors, feedback, latency and cost for each commit of an agent's log."""
        agent = registry.get(name).name
        family = agent.partition(".")[0]
        return await stats_by_change(store, agent, lambda served: git.run(pages.listed_as, family, served))

    @route(app, "GET /api/agents/{name}/blame", READ)
    async def blame(name: str) -> list[BlameEntry]:
        """Tell which commit and turn set each part of the configuration."""
        handle = registry.get(name)
        sides = (handle.parent or handle).sides()
        return await blame_with_turns(source, git, store, sides.files, sides.commit)

    @route(app, "GET /api/ignored", READ)
    async def ignored() -> list[IgnoredFile]:
        """List the files that are no agents because of their names."""
        try:
            files = layout.misnamed(await in_thread(source.names))
        except OSError as error:
            raise Unavailable(f"the directory can't be read: {error}") from None
        return [{"file": well_formed(file), "reason": layout.why_ignored(file)} for file in sorted(files)]
