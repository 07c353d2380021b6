"""`AgentProcess`: one agent, for use from Python."""

import asyncio
import contextlib
import os
import shutil
import tempfile
from collections.abc import Awaitable, Iterable, Mapping, MutableMapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from agentsd.app.host import Host
from agentsd.app.seed import seed
from agentsd.app.startup import start_host
from agentsd.app.status import describe_agent
from agentsd.app.status_fields import AgentStatus
from agentsd.app.status_sentence import with_sentence
from agentsd.approvals.calls import ListedCall
from agentsd.approvals.person import Person
from agentsd.approvals.proposal import ProposalDict
from agentsd.changes.change import Outcome
from agentsd.changes.file_state import FileState
from agentsd.changes.planners.rollback import Rollback
from agentsd.changes.previews import Preview, RollbackPreview
from agentsd.config import layout
from agentsd.config.schema import ProcessConfig
from agentsd.conversation.message import Message
from agentsd.conversation.reply import Reply
from agentsd.editing.draft import Draft
from agentsd.errors import InvalidInput, NotFound, Refusal, StrictModeError, Unavailable
from agentsd.evals.improve.run import ImproveRequest
from agentsd.evals.progress import Improved
from agentsd.history.evidence import Comparisons, EvalComparison
from agentsd.history.sides.reports import SidesDict, describe_sides
from agentsd.meta_tools.caller import SUCCESS, Caller
from agentsd.registry.handle import AgentHandle
from agentsd.rollouts.ratings import CommitStats, Rater, stats_of
from agentsd.search.conversations import search_conversations
from agentsd.settings import Settings
from agentsd.store.conversations.listing import ConversationDict
from agentsd.store.conversations.log import DEFAULT_CONVERSATION
from agentsd.talking import Talking
from agentsd.telemetry.events import Events
from agentsd.tools.tool import as_text, error_text
from agentsd.turns.erasure import UserExport
from agentsd.util.threads import in_thread
from agentsd_watcher.location import create


class ConversationBuffer:
    """Adds to the default conversation without a model call. Its length is that of the model's window."""

    def __init__(self, process: "AgentProcess") -> None:
        self._process = process

    def append(self, message: Mapping[str, Any]) -> None:
        """Adds one message."""
        self.extend([message])

    def extend(self, messages: Iterable[Mapping[str, Any]]) -> None:
        """Adds several messages, in order."""
        host, commit = self._process._running(), self._process._handle.serving().commit
        stamped = [replace(Message.from_wire(message), commit=commit) for message in messages]
        if not all(message.content.strip() or message.tool_calls for message in stamped):
            raise InvalidInput("the message is empty")
        if stamped:
            host.store.conversations.append_soon(self._process.name, DEFAULT_CONVERSATION, stamped)

    def __len__(self) -> int:
        length = self._process._running().store.conversations.lengths.of(self._process.name, DEFAULT_CONVERSATION)
        return min(length, self._process.config.conversation_max_messages)


class AgentProcess(Talking):
    """One agent on the same machinery as the daemon.

    The first start saves `config` as the agent's base file in `directory`; without it, the file that is there is
    used. With no directory, a private temporary one lasts until `stop()`. Other keywords are `Settings`.
    """

    def __init__(
        self,
        name: str,
        config: ProcessConfig | Mapping[str, Any] | None = None,
        directory: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> None:
        self.name = layout.checked_name(name)
        self.events = Events()
        self.conversation_buffer = self._conversation_buffer = ConversationBuffer(self)
        self._given = None if config is None else ProcessConfig.model_validate(config)
        self._directory, self._settings = directory, settings
        self._handle = AgentHandle(name)
        self._host: Host | None = None
        self._owned: contextlib.AsyncExitStack | None = None
        self._switching = asyncio.Lock()

    @classmethod
    def _within(cls, host: Host, name: str) -> Self:
        process = cls(name.partition(".")[0])
        process.name = name
        process._host, process._handle, process.events = host, host.registry.get(name), host.events
        return process

    async def start(self) -> None:
        """Starts the agent, without calling the model. Raises `ConfigError` if no revision can serve."""
        async with self._switching, contextlib.AsyncExitStack() as stack:
            if self._host and self._host.lifetime.running:
                return
            settings = await self._prepare(stack)
            # A later start in the same directory must not take back what was edited or promoted since the first.
            config = self._given if self._host is None or self._directory is None else None
            prepare = partial(seed, name=self.name, config=config) if config else None
            host = await start_host(settings, self.events, only=[self.name], require_key=False, prepare=prepare)
            stack.push_async_callback(host.lifetime.stop)
            handle, files = host.registry.reserve(self.name), host.states[self.name]
            if handle.revision is None or (config and files.error):
                raise files.error or NotFound(files.blocked_reason or f"there is no {self.name}.yaml in {settings.dir}")
            self._host, self._handle, self._owned = host, handle, stack.pop_all()

    async def stop(self) -> None:
        """Stops the agent once running turns have finished. An agent of a `Runtime` stops with that, and not here."""
        async with self._switching:
            owned, self._owned = self._owned, None
            if owned:
                await owned.aclose()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    @property
    def config(self) -> ProcessConfig:
        """The effective configuration: the base with the overlay on it. Under a rollout, that of the stable side."""
        if self._handle.baseline:
            return self._handle.baseline.sides.stable.config
        if self._given:
            return self._given
        self._running()
        return self._handle.serving().config

    @property
    def directory(self) -> Path:
        """The folder that holds its files."""
        return self._running().source.folder.path

    @property
    def context(self) -> MutableMapping[str, Any]:
        """A durable mapping that the model is shown."""
        host = self._running()
        return host.store.context(host.registry.get(self.name).name)

    def status(self) -> AgentStatus:
        """What it runs, as `agentsd status --json` shows it."""
        if self._host:
            return self._host.status(self._handle)
        mode = self._given.execution_mode.value if self._given else None
        return with_sentence(describe_agent(self._handle, FileState(), "stopped", {}, None)) | {"execution_mode": mode}

    def sides(self) -> SidesDict:
        """The `commit` and `config` that customers get on the `stable` side and any `candidate`; what is `held`."""
        self._running()
        return describe_sides(self._handle.sides())

    async def rollback(self, *, force: bool = False, last: bool = False, to: str | None = None) -> str:
        """Drop the overlay, undo the `last` self-change, or go back `to` a commit. `force` passes `max_rebuilds`."""
        # An agent that has never loaded has no mode, and a rollback may be what mends it.
        has_no_mode = self._handle.rejection() and not self._handle.baseline
        host = self._running() if has_no_mode or self.config.can_have_overlay else self._open_mode("rollback()")
        return await _answer(host.operations.rollback(self._handle, Rollback(last, to, capped=not force)))

    async def promote(self) -> str:
        """Fold the overlay into the base file."""
        return await _answer(self._running().promoter.promote(self._handle))

    async def preview_rollback(self, *, last: bool = False, to: str | None = None) -> RollbackPreview:
        """The `diff`, `notes` and resulting `sides` of a rollback, without making it."""
        return await self._running().operations.preview_rollback(self._handle, Rollback(last, to))

    async def preview_promotion(self) -> Preview:
        """The `diff`, `notes` and resulting `sides` of a promotion, without making it."""
        return await self._running().promoter.preview_promotion(self._handle)

    async def suspend(self, reason: str = "") -> None:
        """Refuses turns until `resume()`, also after a restart."""
        await self._running().governor.suspend(self._handle, reason, "a program")

    async def resume(self) -> None:
        """Ends a suspension."""
        await self._running().governor.resume(self._handle, "a program")

    async def compare(self, against: str) -> list[EvalComparison]:
        """Compare the present files with a commit, on the cases of each eval."""
        found = Comparisons()
        async with contextlib.aclosing(self._running().evals.compare(self.name, None, against)) as events:
            async for event in events:
                if event["event"] == "not_compared":
                    raise InvalidInput(f"{self.name} can't be compared: {event['reason']}")
                found.add(event)
        return found.evals

    async def improve(self, *, max_calls: int | None = None, model: str | None = None) -> Improved:
        """Search for a better editable part, and propose it if it is better on the held-out cases."""
        async with contextlib.aclosing(
            self._running().evals.improve(ImproveRequest(self.name, max_calls, model))
        ) as it:
            [end] = [event async for event in it if event["event"] == "end"]
        return end

    async def propose(
        self,
        reason: str,
        *,
        files: Mapping[str, str | None] | None = None,
        instructions: str | None = None,
        by: str = "a program",
    ) -> str:
        """Proposes new words, as an editor does, and returns the proposal's id. None for a file removes it."""
        host = self._running()
        outcome = await host.editing.propose(
            host.registry.get(self.name), Draft.of(files, instructions), Person(by), reason
        )
        assert outcome.proposal
        return outcome.proposal

    async def proposals(self) -> list[ProposalDict]:
        """The changes that wait for approval."""
        return [each for each in await self._running().approvals.report() if each["agent"] == self.name]

    async def approve(self, proposal: str) -> str:
        """Makes one of its proposed changes."""
        return await _answer(self._running().approvals.approve(proposal, Person("a program"), of=self.name))

    async def reject(self, proposal: str, reason: str = "") -> None:
        """Turns down one of its proposals. The agent is told the reason."""
        await self._running().approvals.reject(proposal, Person("a program"), reason, of=self.name)

    async def calls(self) -> list[ListedCall]:
        """Its tool calls that wait for approval."""
        return [each for each in await self._running().calls.report() if each["agent"] == self.name]

    async def approve_call(self, call: str) -> None:
        """Runs a waiting call, and has its conversation told. Raises `AgentsdError` if it can't be approved."""
        await self._running().calls.decide(call, "approved", "a program", agents=[self.name])

    async def reject_call(self, call: str, reason: str = "") -> None:
        """Turns a waiting call down, and has its conversation told."""
        await self._running().calls.decide(call, "rejected", "a program", reason, agents=[self.name])

    async def feedback(self, reply: Reply | str, score: float, comment: str = "", *, user: str | None = None) -> None:
        """Rates a reply, or the one with this id, from 0 to 1."""
        rater = Rater(user=user, agents=[self.name.partition(".")[0]])
        await self._running().ratings.rate(reply.id if isinstance(reply, Reply) else reply, score, comment, rater)

    async def search_conversations(self, query: str, limit: int = 20, offset: int = 0) -> list[ConversationDict]:
        """Its conversations in which something like this was said, best first, each with a snippet."""
        return await search_conversations(self._running().store, self.name, query, limit, offset)

    async def stats(self) -> list[CommitStats]:
        """Turns, errors, feedback, latency, tokens and cost, for each commit."""
        return await stats_of(self._running().store, self.name)

    async def finish_rollout(self) -> None:
        """Gives the candidate to everyone. Raises `AgentsdError` if there is none."""
        await self._running().rollouts.end(self._handle, "a program", finishes=True)

    async def abort_rollout(self) -> None:
        """Gives the stable revision to everyone. Raises `AgentsdError` if no rollout is under way."""
        await self._running().rollouts.end(self._handle, "a program", finishes=False)

    async def export_user(self, user: str) -> UserExport:
        """All that is stored of a user, with every agent of the directory."""
        return await self._running().user_data.export(user)

    async def delete_user(self, user: str) -> None:
        """Ends a user's turns, and erases all that is stored of the user, with every agent of the directory."""
        await self._running().user_data.erase(user, "a program")

    async def publish(self, topic: str, payload: Any = "") -> list[str]:
        """Wake the event triggers that listen to `topic`. Returns them, once the event is on disk."""
        return await self._running().triggers.publish(topic, None, as_text(payload))

    async def _hot_reload(self, reason: str = "") -> str:
        """Read the agent's files now, without waiting for the watcher."""
        host = self._open_mode("_hot_reload()")
        try:
            await host.operations.reload(self.name)
        except Refusal as refusal:
            return error_text(refusal)
        return SUCCESS

    def _caller(self) -> Caller:
        return Caller(self._running().runner.pipeline.services, self._handle, self._handle.serving(), None)

    def _running(self) -> Host:
        if self._host is None or not self._host.lifetime.running:
            raise Unavailable(f"{self.name} is not running; use `await start()` or `async with`")
        return self._host

    def _open_mode(self, what: str) -> Host:
        if not self.config.is_open:
            raise StrictModeError(f"{what} is only available in open mode, and {self.name} is strict")
        return self._running()

    async def _prepare(self, stack: contextlib.AsyncExitStack) -> Settings:
        if self._directory is None and self._given is None:
            if self._host:
                raise Unavailable(f"the Runtime of {self.name} has stopped; start that, and ask it for the agent again")
            raise InvalidInput(f"give {self.name} a config, or the directory that holds {self.name}.yaml")
        if self._directory is None:
            directory = await in_thread(_private_directory)
            stack.push_async_callback(in_thread, shutil.rmtree, directory, ignore_errors=True)
            given = {"state_dir": directory / ".git" / "agentsd" / "root", **self._settings}
        else:
            directory, given = Path(self._directory), self._settings
            if self._given:
                await in_thread(directory.mkdir, parents=True, exist_ok=True)
        return await in_thread(Settings.load, dir=directory, **given)


def _private_directory() -> Path:
    """With a repository of its own, even if the temporary folder lies in another."""
    return create(Path(tempfile.mkdtemp(prefix="agentsd-"))).directory


async def _answer(operation: Awaitable[Outcome]) -> str:
    try:
        outcome = await operation
    except (Refusal, NotFound) as refusal:
        return error_text(refusal)
    return SUCCESS if outcome.changed else outcome.message
