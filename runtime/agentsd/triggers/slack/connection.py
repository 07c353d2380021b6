"""Talks to Slack through `slack-sdk`: its Web API, Socket Mode, and the signature of a request."""

import asyncio
import json
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol
from urllib.parse import parse_qs

from agentsd.config.schema.triggers import TriggerConfig
from agentsd.config.variables import Environment
from agentsd.errors import AgentsdError, InvalidInput, Unavailable
from agentsd.util.threads import in_thread

if TYPE_CHECKING:
    from slack_sdk.socket_mode.async_client import AsyncBaseSocketModeClient
    from slack_sdk.socket_mode.request import SocketModeRequest
    from slack_sdk.web.async_client import AsyncWebClient

log = logging.getLogger(__name__)
_quiet = logging.Logger("slack_sdk", logging.CRITICAL)  # The library's own log would quote messages and tickets.
_TIMEOUT_SECONDS, _LOOK_SECONDS, _RECONNECT_SECONDS = 15, 1, (1, 5, 30, 60)
_OF_A_ROTATION = ("invalid_auth", "token_expired", "token_revoked")
_MAY_PASS = ("internal_error", "fatal_error", "service_unavailable", "request_timeout", *_OF_A_ROTATION)
Receive = Callable[[Any], Awaitable[object]]


class SlackFailure(AgentsdError):
    """Slack refused a request, or was not reached."""

    def __init__(self, problem: str, *, may_pass: bool, retry_after: float = 0) -> None:
        super().__init__(problem)
        self.may_pass, self.retry_after = may_pass, retry_after


class _Trigger(Protocol):
    config: TriggerConfig
    error: str | None


def _require_sdk() -> None:
    try:
        import_module("slack_sdk.socket_mode.aiohttp")
    except ModuleNotFoundError:
        raise Unavailable("Slack needs an extra; in agentsd's source folder, run pip install '.[slack]'") from None


async def _client(config: TriggerConfig, environment: Environment) -> "AsyncWebClient":
    await in_thread(_require_sdk)
    from slack_sdk.web.async_client import AsyncWebClient

    token, url = (environment.expand(each or "").strip() for each in (config.bot_token, config.base_url))
    if not token:
        raise SlackFailure("bot_token is empty", may_pass=False)
    if config.base_url and not url.startswith(("http://", "https://")):  # An empty one must not mean Slack itself.
        raise SlackFailure("base_url does not begin with http:// or https://", may_pass=True)
    url = url.rstrip("/") + "/" if url else AsyncWebClient.BASE_URL
    return AsyncWebClient(token, url, _TIMEOUT_SECONDS, logger=_quiet, retry_handlers=[])


async def call_api(config: TriggerConfig, environment: Environment, method: str, **arguments: Any) -> Any:
    """Calls a method of `AsyncWebClient` once, such as `chat_postMessage`. Raises `SlackFailure`."""
    client = await _client(config, environment)
    from aiohttp import ClientError
    from slack_sdk.errors import SlackApiError

    try:
        return await getattr(client, method)(**arguments)
    except SlackApiError as error:
        answer = error.response  # It is aiohttp's own if the body is no JSON.
        status, data = getattr(answer, "status_code", None) or answer.status, getattr(answer, "data", None)
        problem = str(data.get("error") if isinstance(data, dict) and data.get("error") else f"HTTP {status}")[:100]
        after = answer.headers.get("Retry-After", "")
        wait = 0 if status != 429 else max(int(after), 1) if after.isdecimal() else 30
        may_pass = status >= 429 or problem in _MAY_PASS
        raise SlackFailure(f"Slack answered {problem}", may_pass=may_pass, retry_after=wait) from None
    except (ClientError, OSError, ValueError) as error:
        raise SlackFailure(f"Slack was not reached: {type(error).__name__}", may_pass=True) from None


def signed_payload(config: TriggerConfig, environment: Environment, headers: Mapping[str, str], body: bytes) -> Any:
    """The payload of a request, or None unless Slack has signed it within five minutes. Blocks."""
    _require_sdk()
    from slack_sdk.signature import SignatureVerifier

    def is_signed() -> bool:
        secrets = filter(None, map(str.strip, environment.recent_expansions(config.signing_secret or "")))
        return any(SignatureVerifier(secret).is_valid_request(body, headers) for secret in secrets)

    if not is_signed():
        environment.refresh()
        if not is_signed():
            return None
    try:
        text = body.decode()
        payload = json.loads(parse_qs(text)["payload"][0] if text.startswith("payload=") else text)
    except (ValueError, KeyError, RecursionError):
        payload = None
    if not isinstance(payload, dict):
        raise InvalidInput("the body is no JSON object, nor a form with one as `payload`")
    return payload


async def listen(trigger: _Trigger, environment: Environment, receive: Receive) -> None:
    """For ever: keeps a trigger's Socket Mode connection if it has one, and says in its `error` what is wrong."""
    failures = 0
    while True:
        began_with = _values(trigger.config, environment)

        def is_unchanged(values: list[str] = began_with) -> bool:
            return _values(trigger.config, environment) == values

        try:
            if not all(began_with[:2]):
                raise Unavailable("it is off, since a token or its signing secret is empty")
            await call_api(trigger.config, environment, "auth_test")
            if trigger.config.app_token:
                await _keep_socket(trigger, environment, receive, is_unchanged)
            else:
                trigger.error = None
                while is_unchanged():  # noqa: ASYNC110 - a changed variable has no event
                    await asyncio.sleep(_LOOK_SECONDS)
            failures = 0
        except (AgentsdError, TimeoutError) as error:
            trigger.error = environment.scrub(str(error)) or "Slack's socket was not reached"
            for _ in range(_RECONNECT_SECONDS[min(failures, len(_RECONNECT_SECONDS) - 1)]):
                if is_unchanged():
                    await asyncio.sleep(_LOOK_SECONDS)
            failures += 1


def _values(config: TriggerConfig, environment: Environment) -> list[str]:
    texts = config.bot_token, config.app_token or config.signing_secret, config.base_url
    return [environment.expand(each or "").strip() for each in texts]


async def _keep_socket(
    trigger: _Trigger, environment: Environment, receive: Receive, is_unchanged: Callable[[], bool]
) -> None:
    """Returns when the settings change. The library reconnects; if it does not manage, this raises `Unavailable`."""
    from slack_sdk.socket_mode.aiohttp import SocketModeClient

    async def on_request(client: "AsyncBaseSocketModeClient", request: "SocketModeRequest") -> None:
        try:
            await receive(request.payload)
        except AgentsdError as error:
            log.warning("an event from Slack was not stored: %s", error)
            if not isinstance(error, InvalidInput):
                return  # Without an acknowledgement, Slack sends it again.
        await client.send_socket_mode_response({"envelope_id": request.envelope_id})

    config, token = trigger.config, environment.expand(trigger.config.app_token or "").strip()
    opened = await call_api(config, environment, "apps_connections_open", app_token=token)
    socket = SocketModeClient(token, _quiet, await _client(config, environment))
    try:
        socket.wss_uri = opened["url"]
        socket.socket_mode_request_listeners.append(on_request)
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            await socket.connect()  # type: ignore[no-untyped-call]
        trigger.error, connected = None, time.monotonic()
        while is_unchanged():
            await asyncio.sleep(_LOOK_SECONDS)
            if await socket.is_connected():
                connected = time.monotonic()
            elif time.monotonic() - connected > _TIMEOUT_SECONDS:
                raise Unavailable("the connection to Slack is lost")
    finally:
        await socket.close()  # type: ignore[no-untyped-call]
