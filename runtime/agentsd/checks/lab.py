"""`test`, `replay` and `bisect`: revisions that are built on the side. Each gives its progress as plain events."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from dataclasses import asdict
from typing import Any

from agentsd.agent.builder import Builder
from agentsd.changes.lineage import spec_as_of
from agentsd.changes.pinning import spec_as_served
from agentsd.changes.reports import describe_commit
from agentsd.changes.slot import Slot
from agentsd.changes.workspace import Workspace
from agentsd.checks.examiner import Examiner, Result, stand_in
from agentsd.checks.recorded import RecordedTurn, Recording, turns_of
from agentsd.checks.rehearsal import Rehearsal, Stage
from agentsd.config import layout
from agentsd.config.check_schema import CheckConfig
from agentsd.config.spec import Spec
from agentsd.errors import AgentsdError, ConfigError, FieldError, InvalidInput, NotFound, Unavailable
from agentsd.text import did_you_mean
from agentsd.threads import Worker

Progress = AsyncGenerator[dict[str, Any], None]
_BISECTED_COMMITS = 10_000
_REPLAYED_MESSAGES = 5000


class Lab:
    def __init__(
        self,
        stage: Stage,
        builder: Builder,
        git: Worker,
        workspace: Workspace | None,
        on_disk: Callable[[str], Spec],
        live: Callable[[str], Slot | None],
    ) -> None:
        """`on_disk` blocks, and gives an agent's present files. `live` gives the agent whose budget pays."""
        self._stage, self._builder, self._git, self._workspace = stage, builder, git, workspace
        self._on_disk, self._live, self._examiner = on_disk, live, Examiner(stage)

    async def test(self, names: Sequence[str], at: str | None) -> Progress:
        """The checks are today's, also `at` a commit from before they were written."""
        for name in names:
            try:
                spec, commit, checks = await self._git.run(self._subject, name, at)
                yield {"event": "begin", "agent": name, "checks": list(checks)}
                async with contextlib.AsyncExitStack() as stack:
                    if checks:
                        slot = await stack.enter_async_context(self._built(spec, commit))
                        results = self._examiner.results(slot.serving(), self._payer(slot), checks)
                        async for result in await stack.enter_async_context(contextlib.aclosing(results)):
                            yield {"event": "result", **asdict(result)}
            except ConfigError as error:
                yield {"event": "result", **asdict(Result(name, "(configuration)", "error", str(error), 0, 0, 0))}

    async def replay(self, name: str, conversation: str, at: str | None, limit: int) -> Progress:
        """The last `limit` turns. What came before them is shown to the model as it really was."""
        spec, commit, _ = await self._git.run(self._subject, name, at)
        turns = turns_of(await self._stage.store.conversations.tail(name, conversation, _REPLAYED_MESSAGES))
        if not turns:
            raise NotFound(f"{name} has no conversation {conversation[:200]!r}")
        recording, history = Recording(turns), [message for turn in turns[:-limit] for message in turn.messages]
        yield {"event": "begin", "agent": name, "commit": commit, "turns": len(turns[-limit:])}
        async with self._built(spec, commit) as slot:
            rehearsal = Rehearsal(self._stage, slot.serving(), self._payer(slot), recording.answers, history)
            for turn in turns[-limit:]:
                recording.begin(turn)
                before = len(rehearsal.messages)
                await rehearsal.say(*turn.said)
                replayed = RecordedTurn(rehearsal.messages[before:]).describe()
                yield {"event": "turn", "user": "\n\n".join(turn.said), "real": turn.describe(), "replayed": replayed}

    async def bisect(self, name: str, check_name: str, good: str | None) -> Progress:
        check, commits = await self._git.run(self._suspects, name, check_name, good)
        yield {"event": "begin", "agent": name, "check": check_name, "commits": len(commits)}
        passing, failing, runs, skipped = None, None, 0, list[str]()
        while commits:  # Oldest first. The newest is tried first, and then the middle of what is left.
            index = len(commits) // 2 if failing else len(commits) - 1
            result = await self._try(name, commits[index], check_name, check)
            described = describe_commit(await self._git.run(self._repository().repo.commit, commits[index]))
            yield {
                "event": "step",
                **described,
                "state": result.state if result else "skipped",
                "reason": result and result.reason,
            }
            runs += result is not None
            if result is None:
                skipped.append(commits.pop(index))
            elif result.state == "error":
                raise Unavailable(f"could not check {check_name} at {commits[index][:12]}: {result.reason}")
            elif result.state == "failed":
                failing, commits = described | {"reason": result.reason}, commits[:index]
            else:
                passing, commits = described, commits[index + 1 :]
        yield {"event": "end", "first_bad": failing, "last_good": passing, "runs": runs, "skipped": skipped}

    async def _try(self, name: str, commit: str, check_name: str, check: CheckConfig) -> Result | None:
        """None if the agent could not have served at that commit."""
        try:
            async with self._built(await self._git.run(self._spec_at, name, commit), commit) as slot:
                results = self._examiner.results(slot.serving(), self._payer(slot), {check_name: check})
                async with contextlib.aclosing(results):
                    return await anext(results)
        except (ConfigError, NotFound):
            return None

    def _suspects(self, name: str, check_name: str, good: str | None) -> tuple[CheckConfig, list[str]]:
        workspace, spec = self._repository(), self._on_disk(name)
        if check_name not in spec.base.checks:
            raise NotFound(f"{name} has no check {check_name[:100]!r}{did_you_mean(check_name, spec.base.checks)}")
        repo, slot = workspace.repo, self._live(name)
        served = slot.commit if slot else repo.refs.read(workspace.serving_ref(name))
        tip = served if served and not repo.differing(served, spec.files) else repo.head()
        if tip is None:
            raise NotFound(f"{name} has no history yet")
        tips = [tip, *([f"^{workspace.resolve(good)}"] if good else [])]
        commits = repo.log(tips, [*spec.files, layout.pin_path(name)], _BISECTED_COMMITS, first_parent=True)
        return spec.base.checks[check_name], [commit.id for commit in commits][::-1]

    def _subject(self, name: str, at: str | None) -> tuple[Spec, str, dict[str, CheckConfig]]:
        if at is None:
            spec = self._on_disk(name)
            return spec, "files", spec.base.checks
        commit = self._repository().resolve(at)
        spec = self._spec_at(name, commit)
        try:
            return spec, commit, self._on_disk(name).base.checks or spec.base.checks
        except AgentsdError:
            return spec, commit, spec.base.checks

    def _spec_at(self, name: str, commit: str) -> Spec:
        workspace = self._repository()
        upstream = workspace.upstream
        spec = spec_as_served(workspace, upstream, name, commit) if upstream else spec_as_of(workspace, name, commit)
        if spec is None:
            raise NotFound(f"{name} has no base file at {commit[:12]}")
        return spec.without_outranked()[0]

    def _repository(self) -> Workspace:
        if self._workspace is None:
            raise InvalidInput("the directory is in no git repository yet, so it has no history")
        return self._workspace

    def _payer(self, slot: Slot) -> Slot:
        """The revision on trial, under the budget of the agent that runs."""
        return Slot(slot.name, slot.accepted, slot.revision, parent=self._live(slot.name))

    @contextlib.asynccontextmanager
    async def _built(self, spec: Spec, commit: str) -> AsyncIterator[Slot]:
        try:
            kit = await self._builder.build(spec)
        except FieldError as fault:
            error = await asyncio.to_thread(spec.locate, fault)
            raise ConfigError(error.file, error.line, self._stage.environment.scrub(error.message)) from None
        try:
            await kit.servers_tried(self._stage.settings.mcp_connect_seconds)
            yield stand_in(spec, commit, kit)
        finally:
            kit.release()
