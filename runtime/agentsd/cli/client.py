"""Talks to the directory's daemon."""

import contextlib
import json
import time
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from agentsd.app.directory_lock import Role
from agentsd.app.offline import Offline
from agentsd.errors import AgentsdError, NotFound, Unavailable
from agentsd.server.tokens import operator_token, sign_in_link

if TYPE_CHECKING:
    from http.client import HTTPResponse

_SECONDS = 3600  # The daemon has its own, shorter, limits.


def api_path(*parts: str) -> str:
    """A path under `/api`, with each part percent-encoded."""
    return "/".join(["/api", *(quote(part, safe="", errors="replace") for part in parts)])


def agent_path(name: str, *rest: str) -> str:
    """The API path of an agent, or of something under it."""
    return api_path("agents", name, *rest)


class Client:
    """A blocking HTTP client for a daemon's API, with the operator's token."""

    def __init__(self, url: str, token: str) -> None:
        self.url, self._token = url, token
        self.seconds: float = _SECONDS
        self.user: str | None = None  # for whom it chats
        self.wants_candidate = False  # whether it chats with the candidate of a rollout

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
        with self._request("GET", path) as response:
            return json.load(response)

    def post(self, path: str, body: Any) -> Any:
        """Posts `body` as JSON, and returns the JSON response."""
        with self._request("POST", path, body) as response:
            return json.load(response)

    def delete(self, path: str, body: Any = None) -> Any:
        """Sends a DELETE request, and returns the JSON response."""
        with self._request("DELETE", path, body) as response:
            return json.load(response)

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

    def chat(self, agent: str, text: str, conversation: str) -> Iterator[Any]:
        """Sends a message, and yields the chunks of the reply."""
        body = {"model": agent, "messages": [{"role": "user", "content": text}], "stream": True, "user": self.user}
        headers = {"X-Conversation-Id": conversation, "Idempotency-Key": uuid.uuid4().hex}  # It is never a retry.
        if self.wants_candidate:
            headers["X-Agentsd-Revision"] = "candidate"
        return self.events("/v1/chat/completions", body, headers)

    def confirm(self, call: str, *, approved: bool) -> Iterator[Any]:
        """Gives or declines a confirmation, and yields the chunks of the rest of its turn."""
        return self.events(
            f"/v1/calls/{quote(call, safe='')}", {"approved": approved, "stream": True, "user": self.user}
        )

    @contextlib.contextmanager
    def _request(
        self, method: str, path: str, body: Any = None, headers: Mapping[str, str] | None = None
    ) -> Iterator["HTTPResponse"]:
        import http.client  # With TLS it is slow to import, and without a daemon it is not needed.

        sent = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json", **(headers or {})}
        place = urlsplit(self.url)
        kind = http.client.HTTPSConnection if place.scheme == "https" else http.client.HTTPConnection
        connection, path = kind(place.netloc, timeout=self.seconds), place.path.rstrip("/") + path
        try:
            data = None if body is None else json.dumps(body, ensure_ascii=False).encode(errors="replace")
            connection.request(method, path, data, {name: value.encode() for name, value in sent.items()})
            response = connection.getresponse()
            if response.status == 401:
                raise AgentsdError(f"the daemon at {self.url} refused the token; set AGENTSD_TOKEN as it has it")
            _require_success(self.url, response)
            yield response
        except (OSError, http.client.HTTPException) as error:
            raise Unavailable(f"can't reach the daemon at {self.url}: {error}") from None
        finally:
            connection.close()


def _require_success(url: str, response: "HTTPResponse") -> None:
    """Raises unless the response is a success from agentsd. A proxy may answer in the daemon's place."""
    if response.getheader("content-type", "").partition(";")[0] in ("application/json", "text/event-stream"):
        if response.status < 300:
            return
        message = None
        with contextlib.suppress(ValueError, KeyError, TypeError):
            message = json.load(response)["error"]["message"]
        if message is not None:
            raise (NotFound if response.status == 404 else AgentsdError)(message)
    raise Unavailable(f"{url} answered {response.status} {response.reason}, and not as agentsd does")
