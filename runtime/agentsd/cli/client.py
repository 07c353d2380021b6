"""Talks to a daemon: the directory's, or the one at a URL."""

import contextlib
import json
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode, urlsplit

from agentsd.app.directory_lock import Role
from agentsd.app.offline import Offline
from agentsd.errors import AgentsdError, Forbidden, InvalidInput, NotFound, Unavailable
from agentsd.server.tokens import operator_token, sign_in_link

if TYPE_CHECKING:
    from http.client import HTTPResponse

_SECONDS = 3600  # The daemon has its own, shorter, limits.
_CONNECT_SECONDS = 15
_OPEN_TO_EVERY_ROLE = "/v1/models"
_ERRORS = {403: Forbidden, 404: NotFound}


def api_path(*parts: str) -> str:
    """A path under `/api`, with each part percent-encoded."""
    return "/".join(["/api", *(quote(part, safe="", errors="replace") for part in parts)])


def agent_path(name: str, *rest: str) -> str:
    """The API path of an agent, or of something under it."""
    return api_path("agents", name, *rest)


def with_query(path: str, **parameters: object) -> str:
    """A path with those of the parameters that are not None."""
    given = {name: value for name, value in parameters.items() if value is not None}
    return f"{path}?{urlencode(given, errors='replace')}"


def conversation_path(agent: str, conversation: str, **parameters: object) -> str:
    """The API path of a conversation. Its id is in the query, since a proxy may merge a path's slashes or dots."""
    return with_query(agent_path(agent, "conversations", ""), id=conversation, **parameters)


def user_path(user: str, **parameters: object) -> str:
    """The API path of a user. Her id is in the query, since a proxy may merge a path's slashes or dots."""
    return with_query(api_path("users", ""), id=user, **parameters)


class Client:
    """A blocking HTTP client for a daemon's API. A remote one's token may have any role."""

    def __init__(self, url: str, token: str, *, is_remote: bool = False) -> None:
        self.url, self._token, self._is_remote = url, token, is_remote
        self.seconds: float = _SECONDS
        self.user: str | None = None  # for whom it chats
        self.revision: str | None = None  # with which it chats, as `X-Agentsd-Revision` names it

    @classmethod
    def find(cls, offline: Offline, *, patient: bool = True) -> "Client | None":
        """A client for the directory's daemon, or None if no daemon serves it.

        If `patient`, it waits for a daemon that is starting or stopping, and for another command.
        """
        deadline = time.monotonic() + offline.settings.shutdown_seconds + 5
        while (holder := offline.holder()) and not holder.url and holder.role != Role.PROGRAM and patient:
            if time.monotonic() > deadline:
                raise Unavailable(f"the {holder.role} with pid {holder.pid} has the directory, and does not answer")
            time.sleep(0.05)
        if holder is None or not holder.url or not holder.state_dir:
            return None
        return cls(holder.url, operator_token(offline.settings, Path(holder.state_dir)))

    def sign_in_link(self) -> str:
        """A short-lived link that signs a browser in to the console."""
        return sign_in_link(self.url, self._token)

    def get(self, path: str) -> Any:
        """Sends a GET request, and returns the JSON response."""
        return self._json("GET", path)

    def get_if_allowed(self, path: str) -> Any:
        """As `get`, but None if the token may not see it."""
        try:
            return self.get(path)
        except Forbidden:
            return None

    def post(self, path: str, body: Any) -> Any:
        """Posts `body` as JSON, and returns the JSON response."""
        return self._json("POST", path, body)

    def delete(self, path: str, body: Any = None) -> Any:
        """Sends a DELETE request, and returns the JSON response."""
        return self._json("DELETE", path, body)

    def events(self, path: str, body: Any = None, headers: Mapping[str, str] | None = None) -> Iterator[Any]:
        """Yields the server-sent events of a request. Raises `Unavailable` if the stream ends without `[DONE]`."""
        with self._request("GET" if body is None else "POST", path, body, headers) as response:
            for line in response:
                if line.startswith(b"data: [DONE]"):
                    return
                if line.startswith(b"data: "):
                    event = json.loads(line.removeprefix(b"data: "))
                    if "error" in event:
                        raise AgentsdError(event["error"]["message"])
                    yield event
        raise Unavailable(f"the daemon at {self.url} went away")

    def chat(self, agent: str, text: str, conversation: str, history: Sequence[object] = ()) -> Iterator[Any]:
        """Sends a message, and yields the chunks of the reply."""
        messages = [*history, {"role": "user", "content": text}]
        body = {"model": agent, "messages": messages, "stream": True, "user": self.user}
        headers = {"X-Conversation-Id": conversation, "Idempotency-Key": uuid.uuid4().hex}  # It is never a retry.
        if self.revision:
            headers["X-Agentsd-Revision"] = self.revision
        return self.events("/v1/chat/completions", body, headers)

    def confirm(self, call: str, *, approved: bool) -> Iterator[Any]:
        """Gives or declines a confirmation, and yields the chunks of the rest of its turn."""
        return self.events(
            f"/v1/calls/{quote(call, safe='')}", {"approved": approved, "stream": True, "user": self.user}
        )

    def _json(self, method: str, path: str, body: Any = None) -> Any:
        with self._request(method, path, body) as response:
            try:
                return json.load(response)
            except ValueError:
                raise _not_agentsd(self.url, response) from None

    @contextlib.contextmanager
    def _request(
        self, method: str, path: str, body: Any = None, headers: Mapping[str, str] | None = None
    ) -> Iterator["HTTPResponse"]:
        import http.client  # With TLS it is slow to import, and without a daemon it is not needed.

        sent = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json", **(headers or {})}
        place = urlsplit(self.url)
        kind = http.client.HTTPSConnection if place.scheme == "https" else http.client.HTTPConnection
        connection = kind(place.netloc, timeout=min(self.seconds, _CONNECT_SECONDS))
        try:
            connection.connect()
            connection.sock.settimeout(self.seconds)
            data = None if body is None else json.dumps(body, ensure_ascii=False).encode(errors="replace")
            encoded = {name: value.encode() for name, value in sent.items()}
            connection.request(method, place.path.rstrip("/") + path, data, encoded)
            response = connection.getresponse()
            if error := self._error_in(response):
                if isinstance(error, Forbidden | NotFound) and place.path and path != _OPEN_TO_EVERY_ROLE:
                    self._require_right_prefix()
                raise error
            yield response
        except (OSError, http.client.HTTPException) as error:
            raise Unavailable(f"can't reach the daemon at {self.url}: {error}") from None
        finally:
            connection.close()

    def _error_in(self, response: "HTTPResponse") -> AgentsdError | None:
        """None if the response is a success from agentsd. A proxy may answer in the daemon's place."""
        if response.getheader("content-type", "").partition(";")[0] not in ("application/json", "text/event-stream"):
            return _not_agentsd(self.url, response)
        if response.status < 300:
            return None
        try:
            message = json.load(response)["error"]["message"]
        except (ValueError, KeyError, TypeError):
            return _not_agentsd(self.url, response)
        if response.status == 401:
            advice = "AGENTSD_TOKEN is wrong, or revoked" if self._is_remote else "set AGENTSD_TOKEN as it has it"
            message = f"the daemon at {self.url} refused the token; {advice}"
        elif message == "Not Found":
            message = f"the daemon at {self.url} has no route for this; it may be of an older version"
        return _ERRORS.get(response.status, AgentsdError)(message)

    def _require_right_prefix(self) -> None:
        """Raises if the URL's path reaches the daemon too, as when it ends in `/v1` and no proxy takes that off."""
        try:
            self.get(_OPEN_TO_EVERY_ROLE)
        except (Forbidden, NotFound):
            advice = "give the daemon's own address, with a path only if a proxy takes that off"
            raise InvalidInput(f"agentsd has no API under {self.url}; {advice}") from None
        except Unavailable:
            return  # A proxy need not pass that route on.


def _not_agentsd(url: str, response: "HTTPResponse") -> Unavailable:
    """A redirect is not followed, since it would take the token to an address that nobody gave."""
    location = response.getheader("location", "").partition("?")[0]
    hint = f"it points to {location[:200]}" if location else "check the address, and that the daemon runs"
    return Unavailable(f"{url} answered {response.status} {response.reason}, and not as agentsd does; {hint}")
