"""Where and how to call a chat completions API, read from the public fields of the provider's LangChain class.

The class is never asked to make a call. It checks `model.options`, and gives them the meaning that its manual says.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

import httpx2
from langchain_core.language_models import BaseChatModel

_SAMPLING = ("temperature", "top_p", "stop")
_PENALTIES = ("presence_penalty", "frequency_penalty", "seed")
_OPENAI_FIELDS = (
    *(*_SAMPLING, *_PENALTIES, "n", "logprobs", "top_logprobs", "logit_bias", "reasoning_effort", "reasoning"),
    *("verbosity", "prompt_cache_options", "service_tier", "store", "context_management", "include", "truncation"),
)
_MISTRAL_FIELDS = (*_SAMPLING, "max_tokens", "random_seed", "reasoning_effort")
_OPENROUTER_FIELDS = (
    *(*_SAMPLING, *_PENALTIES, "max_tokens", "max_completion_tokens"),
    *("reasoning", "route", "plugins", "session_id", "trace"),
)
_WITH_USAGE = {"include_usage": True}


@dataclass(frozen=True)
class Endpoint:
    """One model's address, headers and parameters."""

    provider: str
    chat: BaseChatModel
    url: httpx2.URL
    headers: httpx2.Headers
    parameters: Mapping[str, Any]  # the request's body, but for its messages and tools
    timeout: float | None = None  # for each step of the exchange; `model.timeout` bounds the whole call
    bearer_token: Callable[[], Awaitable[str]] | None = None  # for a token that expires

    @property
    def requires_ending(self) -> bool:
        """True if a stream must end with a finish reason. The model's options can turn that off."""
        return self.chat.require_finish_signal is not False

    def streams(self, *, wanted: bool, has_tools: bool) -> bool:
        """True if a call should stream, given whether its caller wants that."""
        disabled = self.chat.disable_streaming
        if disabled is True or (disabled == "tool_calling" and has_tools):
            return False
        return wanted or bool(getattr(self.chat, "streaming", False))

    async def current_headers(self) -> httpx2.Headers:
        """The headers for a request that is sent now."""
        if self.bearer_token is None or "Authorization" in self.headers:
            return self.headers
        return _headers(self.headers, _bearer(await self.bearer_token()))


def openai_endpoint(provider: str, chat: Any) -> Endpoint:
    """Reads the endpoint from a `ChatOpenAI`, `AzureChatOpenAI` or `ChatDeepSeek`."""
    sdk = chat.root_async_client
    extra = dict(chat.model_kwargs)  # These were arguments of the SDK's `create`, which sends most of them as they are.
    sdk_headers = {key: value for key, value in sdk.default_headers.items() if not key.startswith("X-Stainless-")}
    headers = _headers(sdk.auth_headers, sdk_headers, extra.pop("extra_headers", None) or {})
    query = {**sdk.default_query, **(extra.pop("extra_query", None) or {})}
    parameters = _set_fields(
        chat,
        _OPENAI_FIELDS,
        model=chat.model_name,
        max_completion_tokens=chat.max_tokens,
        stream_options=None if chat.stream_usage is False else _WITH_USAGE,
    )
    parameters |= extra | (chat.extra_body or {})
    path = "chat/completions"
    if provider == "azure_openai" and "/deployments" not in sdk.base_url.path:
        path = f"deployments/{chat.model_name}/{path}"
    url = _url(sdk.base_url, path).copy_merge_params(query)
    timeout = chat.request_timeout if isinstance(chat.request_timeout, int | float) else None
    token = getattr(chat, "azure_ad_async_token_provider", None)
    return Endpoint(provider, chat, url, headers, parameters, timeout, token)


def mistral_endpoint(chat: Any, headers: Mapping[str, str]) -> Endpoint:
    """Reads the endpoint from a `ChatMistralAI`. That has no field for headers, so they are given apart."""
    parameters = _set_fields(chat, _MISTRAL_FIELDS, model=chat.model, safe_prompt=chat.safe_mode) | chat.model_kwargs
    key = chat.mistral_api_key and chat.mistral_api_key.get_secret_value()
    timeout = chat.timeout if "timeout" in chat.model_fields_set else None
    return Endpoint("mistral", chat, _url(chat.endpoint), _headers(_bearer(key), headers), parameters, timeout)


def openrouter_endpoint(chat: Any) -> Endpoint:
    """Reads the endpoint from a `ChatOpenRouter`."""
    parameters = _set_fields(chat, _OPENROUTER_FIELDS, model=chat.model_name, provider=chat.openrouter_provider)
    app = {
        "HTTP-Referer": chat.app_url,
        "X-Title": chat.app_title,
        "X-OpenRouter-Categories": ",".join(chat.app_categories or ()) or None,
    }
    headers = _headers(_bearer(chat.openrouter_api_key.get_secret_value()), app, chat.default_headers or {})
    url = _url(chat.openrouter_api_base or "https://openrouter.ai/api/v1")
    timeout = chat.request_timeout and chat.request_timeout / 1000
    return Endpoint("openrouter", chat, url, headers, parameters | chat.model_kwargs, timeout)


def _set_fields(chat: Any, names: tuple[str, ...], **renamed: Any) -> dict[str, Any]:
    values = {name: getattr(chat, name) for name in names} | renamed
    return {name: value for name, value in values.items() if value is not None and value != []}


def _url(base: str | httpx2.URL, path: str = "chat/completions") -> httpx2.URL:
    url = httpx2.URL(base)
    return url.copy_with(path=f"{url.path.rstrip('/')}/{path}")


def _bearer(key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def _headers(*layers: Mapping[str, Any]) -> httpx2.Headers:
    """Merges layers of headers. Later ones win, whatever the case of a name. A value that is not text is unset."""
    headers = httpx2.Headers({"Content-Type": "application/json"})
    for layer in layers:
        headers.update({name: value for name, value in layer.items() if isinstance(value, str)})
    return headers
