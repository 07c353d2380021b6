"""`conversations`: list, search, show, export and delete."""

import contextlib
import json
import sys
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agentsd.app.offline import Offline
from agentsd.cli.client import Client, conversation_path, with_query
from agentsd.cli.daemon_or_host import in_a_host, who
from agentsd.cli.options import Agent, AnyAgent, Conversation, Dir, Json, Url
from agentsd.cli.output import decision_in_words, local_time, print_json, say, short, table
from agentsd.cli.target import Target
from agentsd.conversation.request import CHAT_PREFIX
from agentsd.errors import NotFound
from agentsd.telemetry.staff_events import export_event

if TYPE_CHECKING:
    from agentsd.store.conversations.log import StoredConversation
    from agentsd.store.store import Store

conversations = typer.Typer(no_args_is_help=True, help="List, search, read, export and delete conversations.")


_PAGE = 1000
_Read = tuple[Iterable[dict[str, Any]], dict[str, Any] | None, dict[str, Any] | None]
"""A conversation's messages, its summary, and its graph's state."""


@conversations.command("list")
def list_(agent: AnyAgent = None, directory: Dir = None, url: Url = None, as_json: Json = False) -> None:
    """List conversations, the latest first. Those of an agent whose file is gone are still here."""
    target = Target(directory, url)
    path = with_query("/api/conversations", agent=agent)
    found = target.remote.get(path) if target.remote else _listed_here(target, agent)
    if as_json:
        return print_json(found)
    rows = ([each["agent"], each["id"], each["messages"], local_time(each["updated"])] for each in found)
    return table(("AGENT", "CONVERSATION", "MESSAGES", "LAST"), rows)


@conversations.command()
def search(
    words: Annotated[list[str], typer.Argument(metavar="[AGENT] QUERY", help="Without an agent, all are searched.")],
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, max=1000, help="How many.")] = 20,
    offset: Annotated[int, typer.Option(min=0, max=2**31 - 1, help="How many to skip.")] = 0,
    directory: Dir = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Find conversations by what was said, the best match first."""
    target = Target(directory, url)
    agent, query = (words[0], " ".join(words[1:])) if len(words) > 1 else (None, words[0])
    if target.remote:
        asked = with_query("/api/conversations/search", agent=agent, query=query, limit=limit, offset=offset)
        found = target.remote.get(asked)
    else:
        from agentsd.search.conversations import search_conversations

        found = target.offline.from_store(lambda store: search_conversations(store, agent, query, limit, offset)) or []
        if agent and not found:
            _listed_here(target, agent)
    if as_json:
        return print_json(found)
    rows = ([each["agent"], each["id"], each["seq"], each["snippet"]] for each in found)
    return table(("AGENT", "CONVERSATION", "MESSAGE", "SNIPPET"), rows)


@conversations.command()
def show(
    agent: Agent, conversation: Conversation, directory: Dir = None, url: Url = None, as_json: Json = False
) -> None:
    """Print a conversation, with a line wherever the configuration changed."""
    target, commit = Target(directory, url), None
    if target.remote:
        messages, summary, state = _read_from(target.remote, agent, conversation)
    else:
        messages, summary, state = _read_here(target.offline, agent, conversation)
    if as_json:
        beside = {"summary": summary, "state": state}
        return print_json({"messages": list(messages), **{key: each for key, each in beside.items() if each}})
    if summary:
        say(f"--- the summary, through message {summary['through']} ---", "yellow")
        say(textwrap.indent(summary["text"], "  "))
    for message in messages:
        if message.get("finish") == "handed_off" and not message["content"]:
            continue  # It only ends a turn that was left to a person.
        if message["commit"] not in (commit, None):
            say(f"--- {'now ' * bool(commit)}at {short(commit := message['commit'])} ---", "yellow")
        if decision := message.get("decision"):
            say(f"--- the call {decision['call']} of {decision['tool']}: {decision_in_words(decision)} ---", "yellow")
        speaker = "agentsd" if decision else message.get("author", message["role"])
        say(f"{local_time(message['created'])} {speaker}{_remarks(message)}", "cyan")
        calls = (f"calls {c['function']['name']} {c['function']['arguments']}" for c in message.get("tool_calls", ()))
        for line in "\n".join(filter(None, [message["content"], *calls])).split("\n"):
            say(f"  {line}")
    if state:
        say("--- the graph's state ---", "yellow")
        say(textwrap.indent(json.dumps(state, indent=2, ensure_ascii=False), "  "))
    return None


def _remarks(message: dict[str, Any]) -> str:
    remarks = [message["role"] == "user" and message.get("user"), message.get("model"), message.get("finish")]
    if message.get("source") == "person":
        remarks.append("a person")
    if message.get("source") == "client":
        remarks.append("from the client's history")
    if message.get("retracted") and not message.get("erased"):
        remarks.append("taken back by the client")
    return f" ({'; '.join(filter(None, remarks))})" if any(remarks) else ""


@conversations.command()
def export(
    agent: AnyAgent = None,
    conversation: Annotated[str | None, typer.Argument(metavar="[CONVERSATION]", help="By default, all.")] = None,
    directory: Dir = None,
    url: Url = None,
) -> None:
    """Print messages as JSON, one to a line, each with its agent, conversation and commit."""
    target = Target(directory, url)
    if target.remote:
        asked = with_query("/api/conversations/export", agent=agent, conversation=conversation, by=who())
        lines: Iterable[dict[str, Any]] = ({**each.pop("message"), **each} for each in target.remote.events(asked))
    else:
        lines = _export_here(target, agent, conversation)
    for line in lines:
        sys.stdout.write(json.dumps({key: line[key] for key in ("agent", "conversation", "seq")} | line) + "\n")


@conversations.command()
def delete(
    agent: Agent, conversation: Conversation, directory: Dir = None, url: Url = None, as_json: Json = False
) -> None:
    """Delete a conversation and its own memories, for good."""
    target = Target(directory, url)
    if client := target.client():
        outcome = client.delete(conversation_path(agent, conversation), {"by": who()})
    else:
        next(_messages(target.offline, agent, conversation))
        outcome = in_a_host(target.offline.settings, "", lambda host: host.retention.delete(agent, conversation, who()))
    return print_json(outcome) if as_json else say(f"{agent}: {outcome['message']}")


def _listed_here(target: Target, agent: str | None) -> list["StoredConversation"]:
    """A directory's conversations, which come from its database even beside a daemon."""
    found = target.offline.from_store(lambda store: store.conversations.listing(agent)) or []
    if agent and not found:
        target.require(agent)
    return found


def _read_from(client: Client, agent: str, conversation: str) -> _Read:
    page = client.get(conversation_path(agent, conversation, limit=_PAGE))
    messages = page["messages"]
    while page["next"]:
        page = client.get(conversation_path(agent, conversation, limit=_PAGE, after=page["next"]))
        messages += page["messages"]
    return messages, page["summary"], page["state"]


def _read_here(offline: Offline, agent: str, conversation: str) -> _Read:
    summary = offline.from_store(lambda store: store.summaries.get(agent, conversation))
    kept = offline.from_store(lambda store: store.conversations.graph_state(agent, conversation))
    state = kept.shown_values(offline.loader.environment.scrub) if kept else None
    return _messages(offline, agent, conversation), asdict(summary) if summary else None, state


def _export_here(target: Target, agent: str | None, conversation: str | None) -> Iterator[dict[str, Any]]:
    """Records the export, and then reads its messages."""
    found = target.offline.from_store(lambda store: store.conversations.listing(agent, conversation)) or []
    if agent and not found:
        _listed_here(target, agent)  # It raises for an agent that is not known.
        if conversation is not None:
            raise _no_such_conversation(target.offline, agent, conversation)

    async def record(store: "Store") -> None:
        store.journal.record(export_event(agent, found, who()))

    target.offline.from_store(record)
    for each in found:
        with contextlib.suppress(NotFound):  # It has been deleted meanwhile.
            for message in _messages(target.offline, each["agent"], each["id"]):
                yield {"agent": each["agent"], "conversation": each["id"], **message}


def _messages(offline: Offline, agent: str, conversation: str) -> Iterator[dict[str, Any]]:
    after = 0
    while True:
        stored = offline.from_store(lambda store: store.conversations.page(agent, conversation, after, _PAGE))  # noqa: B023
        page = [{"seq": seq, **message.as_dict()} for seq, message in enumerate(stored or (), after + 1)]
        if not page and not after:
            raise _no_such_conversation(offline, agent, conversation)
        yield from page
        after += _PAGE
        if len(page) < _PAGE:
            return


def _no_such_conversation(offline: Offline, agent: str, conversation: str) -> NotFound:
    prefixed = CHAT_PREFIX + conversation
    is_a_chat_tokens = offline.from_store(lambda store: store.conversations.page(agent, prefixed, 0, 1))
    hint = f"; did you mean {prefixed!r}, which a chat token began?" if is_a_chat_tokens else ""
    return NotFound(f"{agent} has no conversation {conversation!r}{hint}")
