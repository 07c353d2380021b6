"""Errors as HTTP answers, in the shape that OpenAI's clients read."""

import math
from collections.abc import Mapping

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from agentsd.config.validation_errors import describe
from agentsd.errors import (
    AgentsdError,
    AlreadyTried,
    ContextOverflow,
    Forbidden,
    InvalidInput,
    InvalidOutput,
    NotFound,
    Overloaded,
    ProviderError,
    Refusal,
    Stopped,
    TurnError,
    Unavailable,
)
from agentsd.governance.budget import BudgetSpent
from agentsd.util.shapes import TypedDict
from agentsd.util.text import well_formed

NO_RETRY = {"x-should-retry": "false"}
_CODES = {401: "unauthorized", 404: "not_found", 413: "too_large", 503: "overloaded"}
_KINDS = (
    (NotFound, 404, "not_found"),
    (Forbidden, 403, "forbidden"),
    (InvalidOutput, 502, "invalid_output"),
    (InvalidInput, 400, "invalid_request"),
    (Overloaded, 429, "overloaded"),
    (Unavailable, 503, "unavailable"),
    (ContextOverflow, 400, "context_length_exceeded"),
    (ProviderError, 502, "provider_error"),
    (TurnError, 500, "turn_failed"),
    (AlreadyTried, 409, "already_tried"),
    (AgentsdError, 409, "refused"),
)


class ErrorDetail(TypedDict):
    """What went wrong."""

    message: str
    type: str
    """The same as `code`."""
    code: str
    """The cause, for programs to test, such as `not_found` or `stale`."""


class ErrorDict(TypedDict):
    """An error, in the shape that OpenAI's clients read."""

    error: ErrorDetail


def problem(status: int, code: str, message: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    """An error response in OpenAI's shape."""
    return JSONResponse(_body(code, message), status, headers)


def as_event(error: AgentsdError, *, for_customer: bool = False) -> ErrorDict:
    """An error as an event of a stream, whose HTTP status has been sent already."""
    return _body(_classify(error)[1], _words(error, for_customer))


def faces_customer(request: Request) -> bool:
    """True if the answer to a request goes to a customer's page as it is."""
    principal = getattr(request.state, "principal", None)
    return bool(principal and principal.role == "user") or request.url.path.endswith(("/ai-sdk", "/ag-ui"))


def _words(error: AgentsdError, for_customer: bool) -> str:
    """A failure's cause may quote the provider, the agent's code or an operator. A customer gets none of that."""
    if not for_customer or isinstance(error, Stopped) or not isinstance(error, TurnError | Unavailable):
        return str(error)
    return "the message is too long" if isinstance(error, ContextOverflow) else "the agent could not answer just now"


def install(app: FastAPI) -> None:
    """Registers the handlers that turn every exception into an error response."""
    app.exception_handler(AgentsdError)(_ours)
    app.exception_handler(RequestValidationError)(_invalid)
    app.exception_handler(HTTPException)(_http)
    app.exception_handler(ClientDisconnect)(_left)
    app.exception_handler(Exception)(_unforeseen)


def _body(code: str, message: str) -> ErrorDict:
    return {"error": {"message": well_formed(message), "type": code, "code": code}}


def _classify(error: AgentsdError) -> tuple[int, str]:
    status, code = next((status, code) for kind, status, code in _KINDS if isinstance(error, kind))
    if isinstance(error, ProviderError) and error.status in (429, 504):
        status = error.status
    return status, error.reason if isinstance(error, Refusal) else code


async def _ours(request: Request, error: AgentsdError) -> JSONResponse:
    # A client that retries by itself would run the tools again, or be refused by the provider again.
    refused = isinstance(error, ProviderError) and error.status in (400, 401, 403, 404, 422)
    hopeless = refused or isinstance(error, BudgetSpent | InvalidOutput)
    headers = dict(NO_RETRY) if error.ran_tools or hopeless else {}
    if isinstance(error, ProviderError) and error.retry_after is not None:
        headers["Retry-After"] = str(math.ceil(error.retry_after))
    return problem(*_classify(error), _words(error, faces_customer(request)), headers)


async def _invalid(_: Request, error: RequestValidationError) -> JSONResponse:
    first = error.errors()[0]
    return problem(400, "invalid_request", describe({**first, "loc": first["loc"][1:]}))  # type: ignore[typeddict-item]


async def _http(request: Request, error: HTTPException) -> JSONResponse:
    code = _CODES.get(error.status_code, "invalid_request")
    message = error.detail
    if error.status_code in (404, 405) and not request.url.path.startswith("/api/"):
        message = f"agentsd has no {request.method} {request.url.path[:100]}; to chat, use POST /v1/chat/completions"
    return problem(error.status_code, code, message, error.headers)


async def _left(_: Request, error: ClientDisconnect) -> JSONResponse:
    return problem(400, "invalid_request", "the client left before it had sent the whole request")


async def _unforeseen(_: Request, error: Exception) -> JSONResponse:
    return problem(500, "internal_error", "agentsd failed; its log has the cause", NO_RETRY)
