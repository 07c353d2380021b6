"""Speaks the Model Context Protocol as a server, whose tools are agents. It is imported on first use."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from importlib.metadata import version
from typing import Any

from mcp import MCPError, types
from mcp.server.lowlevel.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from pydantic import Field, ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from agentsd.config.validation_errors import describe
from agentsd.conversation.reply import Reply
from agentsd.errors import AgentsdError, Forbidden, NotFound
from agentsd.server.errors import as_event, faces_customer
from agentsd.server.requests import Body
from agentsd.util.text import well_formed

_PREFIX = "ask_"
_MOST_BYTES = 4 * 1024 * 1024  # The library parses a body on the event loop.
_VERSION = version("agentsd")
log = logging.getLogger(__name__)


class _Arguments(Body):
    """A message to the agent."""

    message: str = Field(description="What to say to the agent.")
    conversation: str = Field(
        "",
        description="An id of your choice. Calls with the same id continue one conversation. "
        "Without it, the agent sees this message alone.",
    )


_INPUT_SCHEMA = _Arguments.model_json_schema() | {"title": "Arguments"}


class McpExchange(Response):
    """Answers one message. No session outlives it, so any node can answer the next, with the agents of that moment."""

    def __init__(
        self,
        body: bytes,
        descriptions: Callable[[], Mapping[str, str]],
        ask: Callable[[str, str, str | None], Awaitable[Reply]],
    ) -> None:
        super().__init__()
        self._unread: list[Message] = [{"type": "http.request", "body": body}]
        self._descriptions, self._ask = descriptions, ask
        self._for_customer = True

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def receive_again() -> Message:
            return self._unread.pop() if self._unread else await receive()

        self._for_customer = faces_customer(Request(scope))
        server: Server[Any] = Server("agentsd", version=_VERSION, on_list_tools=self._list, on_call_tool=self._call)
        server.middleware.clear()  # Its spans would export what the client wrote. A turn has its own.
        manager = StreamableHTTPSessionManager(
            server, json_response=True, stateless=True, max_request_body_size=_MOST_BYTES
        )
        async with manager.run():
            await manager.handle_request(scope, receive_again, send)

    async def _list(self, _context: object, _page: object) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(
                    name=_PREFIX + name,
                    description=f"Ask the agent {name}. {description}".strip(),
                    input_schema=_INPUT_SCHEMA,
                )
                for name, description in self._descriptions().items()
            ]
        )

    async def _call(self, _context: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        if not call.name.startswith(_PREFIX):
            raise MCPError(types.INVALID_PARAMS, f"there is no tool {call.name[:100]!r}")
        given = {
            key: well_formed(value) if isinstance(value, str) else value
            for key, value in (call.arguments or {}).items()
            if value is not None
        }
        try:
            asked = _Arguments.model_validate(given)
        except ValidationError as error:
            return _failure("invalid_request", describe(error.errors()[0]))
        try:
            reply = await self._ask(call.name.removeprefix(_PREFIX), asked.message, asked.conversation or None)
        except AgentsdError as error:
            detail = as_event(error, for_customer=self._for_customer)["error"]
            if isinstance(error, NotFound | Forbidden) and call.name.removeprefix(_PREFIX) not in self._descriptions():
                raise MCPError(types.INVALID_PARAMS, detail["message"]) from None
            warning = " (tools have run, and would run again if you repeat this)" if error.ran_tools else ""
            return _failure(detail["code"], detail["message"] + warning)
        except Exception:  # The library would send the exception's own words.
            log.exception("a call over MCP failed")
            return _failure("internal_error", "agentsd failed; its log has the cause")
        return _result(reply)


def _result(reply: Reply) -> types.CallToolResult:
    """The reply, and after it a note on each way in which it is no plain answer. Clients show a model only these."""
    notes = [
        f"The call of {each.get('tool')} has not run. It waits for the user's confirmation, which can't be given "
        f"over MCP: POST /v1/calls/{each['id']}"
        for each in reply.waiting
        if each["kind"] == "confirmation"
    ]
    for applies, note in (
        (reply.handed_off, "A person has this conversation. The message is stored for them, and the agent is silent."),
        (reply.paused, "This is a question. The next message in this conversation answers it."),
        (reply.cut_off, "The reply was cut off at the limit on tokens."),
        (reply.refused, "The model refused to answer."),
    ):
        if applies:
            notes.append(note)
    texts = [reply.text] if reply.text or not notes else []
    about = {"id": reply.id, "commit": reply.commit, "waiting": reply.waiting, "handed_off": reply.handed_off}
    return types.CallToolResult(
        content=[types.TextContent(text=well_formed(each)) for each in (*texts, *(f"[{note}]" for note in notes))],
        _meta={"agentsd/reply": about | {"paused": reply.paused}},
    )


def _failure(code: str, message: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=well_formed(f"{code}: {message}"))], is_error=True)
