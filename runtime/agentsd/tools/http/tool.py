"""An `http` tool: sends its request once, and says what is known if no answer comes."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

import httpx2

from agentsd.config.schema.tools import ToolConfig
from agentsd.config.variables import Environment
from agentsd.conversation.user import User
from agentsd.settings import Settings
from agentsd.tools.arguments import checked_by_schema
from agentsd.tools.http.request import RequestTemplate
from agentsd.tools.http.response import result_of
from agentsd.tools.secrets import user_secrets, without_values
from agentsd.tools.tool import OutcomeUnknown, Tool, ToolError
from agentsd.util.text import one_line

_CONNECT_SECONDS = 10
_GRACE_SECONDS = 1  # The tool's own deadline comes first, since it knows whether anything can have changed.
_MOST_REDIRECTS = 5
_NOT_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
_ssl_context = cache(httpx2.create_ssl_context)

# The client logs each URL, which has a user's words in it, and may have a key.
_IS_CALLING: ContextVar[bool] = ContextVar("http_tool_is_calling", default=False)
logging.getLogger("httpx2").addFilter(lambda _: not _IS_CALLING.get())


def http_tool(
    name: str, config: ToolConfig, environment: Environment, settings: Settings, user: Callable[[], User | None]
) -> Tool:
    """The tool for an `http` entry. `user` gives that of the running turn. Blocks, and raises `FieldError`."""
    _ssl_context()
    seconds = config.timeout or settings.tool_timeout
    parameters, description = config.http_parameters, config.description or ""
    if any(map(environment.missing, config.connection_settings(name))):  # Loading code takes no variable.
        return Tool.described(name, description, parameters)
    template = RequestTemplate(name, config, environment.expand)
    caller = _Caller(name, config, template, user, environment.scrub, seconds, settings.max_tool_result_chars)
    return Tool(name, description, parameters, caller.call, seconds + _GRACE_SECONDS)


@dataclass(frozen=True, repr=False)
class _Caller:
    name: str
    config: ToolConfig
    template: RequestTemplate
    user: Callable[[], User | None]
    scrub: Callable[[str], str]
    seconds: float
    most_chars: int

    @property
    def is_safe(self) -> bool:
        return self.template.method in ("GET", "HEAD")

    async def call(self, arguments: dict[str, Any]) -> str:
        user = self.user()
        request = self.template.filled(checked_by_schema(arguments, self.config.http_parameters), user)
        hidden = user_secrets(user, [self.config])

        def scrub(text: str) -> str:
            # The client makes this header of a URL's password.
            basic = request.headers.get("Authorization", "").split()[1:] if request.url.userinfo else []
            return self.scrub(without_values(text, [*hidden, *basic]))

        calling = _IS_CALLING.set(True)
        try:
            async with asyncio.timeout(self.seconds):
                return await self._exchange(request, scrub)
        except _NOT_SENT as error:
            why = one_line(scrub(str(error))) or "no answer in time"
            raise ToolError(f"{self.name} was not called: can't connect to its server: {why}") from None
        except TimeoutError:
            raise self._unanswered(f"timed out after {self.seconds:g} seconds") from None
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            # The error's own text may quote a part of a header.
            raise self._unanswered(f"got no whole answer ({type(error).__name__})") from None
        finally:
            _IS_CALLING.reset(calling)

    async def _exchange(self, request: httpx2.Request, scrub: Callable[[str], str]) -> str:
        """Each call has a client of its own, so no cookie passes between users, and no idle connection fails it."""
        timeout = httpx2.Timeout(None, connect=min(_CONNECT_SECONDS, self.seconds / 2))
        request.extensions["timeout"] = timeout.as_dict()
        async with httpx2.AsyncClient(verify=_ssl_context()) as client:
            for _ in range(_MOST_REDIRECTS + 1):
                async with contextlib.aclosing(await client.send(request, stream=True)) as response:
                    following = response.next_request
                    if not (self.is_safe and following and _origin(following) == _origin(request)):
                        return await result_of(response, self.most_chars, scrub, is_safe=self.is_safe)
                request = httpx2.Request(
                    request.method, following.url, headers=request.headers, extensions=request.extensions
                )
        raise ToolError(f"{self.name} was redirected more than {_MOST_REDIRECTS} times")

    def _unanswered(self, what: str) -> ToolError:
        if self.is_safe:
            return ToolError(f"{self.name} {what}; it only reads, so it can be called again")
        return OutcomeUnknown(f"{self.name} {what}; it may have taken effect, and its outcome is unknown")


def _origin(request: httpx2.Request) -> object:
    return request.url.scheme, request.url.host, request.url.port
