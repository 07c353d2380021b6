"""What each provider needs to be set up: its LangChain class, that class's names for our settings, and its client.

Importing this takes a second, so it waits until an agent needs a model.
"""

import json
import re
import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import Any
from urllib.request import getproxies

import httpx2
from langchain.chat_models import init_chat_model

from agentsd.errors import FieldError
from agentsd.models.base import MissingKey
from agentsd.models.clients.chat_completions import ChatCompletionsClient
from agentsd.models.clients.endpoints import Endpoint, mistral_endpoint, openai_endpoint, openrouter_endpoint
from agentsd.models.clients.interface import Client
from agentsd.models.clients.langchain_client import LangChainClient
from agentsd.models.clients.quirks import known_quirks
from agentsd.models.http.fast_path import divert
from agentsd.models.http.image_upload import ImageStreamingClient, with_images_streamed
from agentsd.models.http.transport import AiohttpTransport
from agentsd.models.provider_variables import key_variables

# `timeout` bounds the whole call. LangChain's limit for each chunk would cut it shorter, and is built on
# `asyncio.wait_for`, which in Python 3.11 swallows a cancellation that arrives together with a chunk.
_NO_CHUNK_TIMEOUT: dict[str, Any] = {"stream_chunk_timeout": None}
_MAX_TOOLS = {  # on the chat completions API, by provider and host
    r"^(?:azure_openai|deepseek) |(?:api\.openai|\.azure|api\.deepseek)\.com$": 128,
    r"\.googleapis\.com$": 512,
}
_MAX_CONNECTIONS = 1000
_SETTING_NAMES = {"default_headers": "headers"}


class HttpClients:
    """The HTTP clients that all models share. Making them loads the CA bundle, which takes a tenth of a second."""

    def __init__(self) -> None:
        self.ssl_context: ssl.SSLContext = httpx2.create_ssl_context()
        limits = httpx2.Limits(max_connections=_MAX_CONNECTIONS, max_keepalive_connections=_MAX_CONNECTIONS)
        # Only httpx's own transport follows the proxy variables.
        has_proxy = getproxies().keys() & {"http", "https", "all"}
        transport = None if has_proxy else AiohttpTransport(self.ssl_context, _MAX_CONNECTIONS)
        # LangChain's classes would make their own. It is never used.
        self.blocking = httpx2.Client(verify=self.ssl_context)
        self.shared = ImageStreamingClient(
            transport=transport,
            verify=self.ssl_context,
            limits=limits,
            timeout=None,
            follow_redirects=True,
            event_hooks={"response": [divert]},
        )

    async def close(self) -> None:
        """Closes their connections."""
        self.blocking.close()
        await self.shared.aclose()


@dataclass(frozen=True)
class Setup:
    """One model's settings, with their variables expanded."""

    provider: str
    model: str
    arguments: dict[str, Any]  # the settings and the options, under the names that `ChatOpenAI` has for them
    variables: Mapping[str, str]
    http: HttpClients

    @property
    def name(self) -> str:
        """The model's name as a file writes it: `provider:model`."""
        return f"{self.provider}:{self.model}"

    def chat(self, *, without: tuple[str, ...] = (), **overrides: Any) -> Any:
        """An instance of the provider's LangChain class, made from the arguments."""
        arguments = {key: value for key, value in self.arguments.items() if key not in without} | overrides
        chat = init_chat_model(self.model, model_provider=self.provider, **arguments)
        _refuse_ignored(self.name, chat, arguments)
        return chat

    def missing_key(self) -> MissingKey:
        """The error for a model that has neither a key nor an address of its own."""
        return MissingKey(("model", "name"), f"model: {self.name} needs a key; set {key_variables(self.provider)[0]}")


@dataclass(frozen=True)
class Integration:
    """A provider's client, and what is known of its model."""

    client: Client
    chat: Any = field(repr=False)
    address: str | None = None  # where it is not the `base_url`
    max_tools: int | None = None
    retries_by_itself: bool = False
    has_image_hook: bool = False  # Its package's own HTTP client has been made to stream images.

    @property
    def base_url(self) -> str | None:
        """The address as a URL, for telling whose it is. Providers are known by their `https` addresses."""
        return self.address and f"https://{self.address.split('://')[-1]}"

    @property
    def host(self) -> str:
        """The host in the address, or an empty string."""
        return httpx2.URL(self.base_url or "").host

    @property
    def context_tokens(self) -> int | None:
        """The size of the model's context, if its package or its options give it."""
        return getattr(self.chat, "num_ctx", None) or (self.chat.profile or {}).get("max_input_tokens")

    @property
    def streams_images(self) -> bool:
        """True if its requests are sent `with_images_streamed`."""
        http = getattr(self.client, "http", None) or getattr(self.chat, "http_async_client", None)
        return self.has_image_hook or isinstance(http, ImageStreamingClient)


def integrate(setup: Setup) -> Integration:
    """Sets up a model's client. Blocks, but calls no provider. Raises `FieldError`, or its package's own errors."""
    return _PROVIDERS.get(setup.provider, _any_other)(setup)


def _openai(setup: Setup) -> Integration:
    given, variables = setup.arguments, setup.variables
    base_url = given.get("base_url") or variables.get("OPENAI_BASE_URL") or variables.get("OPENAI_API_BASE")
    if not given.get("api_key") and not base_url:
        raise setup.missing_key()
    if base_url and not base_url.startswith(("http://", "https://")):
        raise FieldError(("model", "base_url"), "model.base_url: must begin with http:// or https://")
    is_openai = not base_url or f".{httpx2.URL(base_url).host}".endswith(".api.openai.com")
    # LangChain picks the API by the model's name, which says nothing of what another server offers.
    api = given.get("use_responses_api", None if is_openai else False)
    key = given.get("api_key") or "none"  # A local server needs none, but the class insists on one.
    chat = _openai_class(setup, base_url=base_url, api_key=key, use_responses_api=api)
    return _either_api(setup, chat, by_name=is_openai)


def _azure(setup: Setup) -> Integration:
    return _either_api(setup, _openai_class(setup), by_name=True)


def _deepseek(setup: Setup) -> Integration:
    return _chat_completions(setup, openai_endpoint(setup.provider, _openai_class(setup)))


def _openai_class(setup: Setup, **overrides: Any) -> Any:
    clients: dict[str, Any] = {"http_client": setup.http.blocking, "http_async_client": setup.http.shared}
    # Socket options are for a client of its own, and it would warn of proxies.
    return setup.chat(**clients, **_NO_CHUNK_TIMEOUT, max_retries=0, http_socket_options=(), **overrides)


def _either_api(setup: Setup, chat: Any, *, by_name: bool) -> Integration:
    """Chat completions or the Responses API, as the options say or else as the model needs."""
    is_chosen = setup.arguments.get("use_responses_api") is not None
    if is_chosen and chat.use_responses_api:
        return Integration(_responses_client(chat), chat, str(chat.root_async_client.base_url))
    stateless = partial(_stateless_responses_client, chat)
    if not is_chosen and by_name and (chat.use_responses_api or _takes_tools_only_on_responses(chat)):
        return Integration(stateless(), chat, str(chat.root_async_client.base_url))
    return _chat_completions(setup, openai_endpoint(setup.provider, chat), None if is_chosen else stateless)


def _takes_tools_only_on_responses(chat: Any) -> bool:
    """True if the model needs the Responses API for tools.

    From GPT-5.4 on, chat completions refuse tools together with reasoning, and from 5.6 on reasoning is the default.
    """
    found = re.match(r"gpt-(\d)(?:\.(\d+))?(?!\d)", chat.model_name)
    version = (int(found[1]), int(found[2] or 0)) if found else (0, 0)
    if version >= (6, 0):
        return True
    if chat.reasoning_effort is None:
        return version >= (5, 6)
    return version >= (5, 4) and chat.reasoning_effort != "none"


def _responses_client(chat: Any) -> Client:
    responses = chat.root_async_client.responses
    responses.create = _sending_as_they_are(responses.create)
    return LangChainClient(chat, signs_prefix=False, gives_ending=True, takes_images_in_results=True)


def _sending_as_they_are(create: Callable[..., Any]) -> Callable[..., Any]:
    """The SDK's `create`, with the messages and tools moved to `extra_body`.

    They are plain JSON already. As arguments, each would be walked beside the SDK's types, in most of a turn's time.
    """

    def moved(*, extra_body: Mapping[str, Any] | None = None, **arguments: Any) -> Any:
        plain = {name: arguments.pop(name) for name in ("input", "tools") if name in arguments}
        return create(**arguments, extra_body={**plain, **(extra_body or {})})

    return moved


def _stateless_responses_client(chat: Any) -> Client:
    """A Responses API client that, like chat completions, stores nothing at OpenAI unless the options ask for that."""
    update: dict[str, Any] = {"use_responses_api": True}
    if not chat.store and not chat.use_previous_response_id:
        update |= {"store": False, "include": sorted({*(chat.include or ()), "reasoning.encrypted_content"})}
    return _responses_client(chat.model_copy(update=update))


def _mistral(setup: Setup) -> Integration:
    chat = setup.chat(without=("default_headers",))
    if not chat.mistral_api_key and "base_url" not in setup.arguments:
        raise setup.missing_key()
    return _chat_completions(setup, mistral_endpoint(chat, setup.arguments.get("default_headers", {})))


def _openrouter(setup: Setup) -> Integration:
    return _chat_completions(setup, openrouter_endpoint(setup.chat()))


def _chat_completions(setup: Setup, endpoint: Endpoint, responses: Callable[[], Client] | None = None) -> Integration:
    url = endpoint.url
    quirks = known_quirks(setup.name, url.netloc.decode())
    client = ChatCompletionsClient(setup.http.shared, endpoint, quirks, responses)
    where = f"{setup.provider} {url.host}"
    max_tools = next((limit for pattern, limit in _MAX_TOOLS.items() if re.search(pattern, where)), None)
    return Integration(client, endpoint.chat, f"{url.netloc.decode()}{url.path}", max_tools)


def _anthropic(setup: Setup) -> Integration:
    # A client of its own would be made on first use, and would load the CA bundle on the event loop.
    has_proxy = setup.arguments.get("anthropic_proxy") or setup.variables.get("ANTHROPIC_PROXY")
    chat = setup.chat(**_NO_CHUNK_TIMEOUT, max_retries=0, http_async_client=None if has_proxy else setup.http.shared)
    # Most integrations refuse to start without their key. This one would wait until the first call.
    if not ("base_url" in setup.arguments or chat.anthropic_api_key or chat.anthropic_auth_token):
        raise setup.missing_key()
    import_module("anthropic.resources.messages")  # It too would wait for the first call.
    marks = "cache_control" not in chat.model_kwargs
    return Integration(LangChainClient(chat, gives_ending=True, cache_marks=marks, takes_images_in_results=True), chat)


def _gemini(setup: Setup) -> Integration:
    headers = setup.arguments.get("default_headers", {}) | setup.arguments.get("additional_headers", {})
    chat = setup.chat(without=("default_headers",), additional_headers=headers, max_retries=1)  # It counts attempts.
    # Where aiohttp is installed the SDK prefers it, and then repeats a broken call by itself, whatever `max_retries`
    # says. LangChain has no argument for the option that keeps it to httpx.
    sdk = chat.client._api_client
    own_class = import_module("google.genai._api_client").AsyncHttpx2Client  # It closes itself when it is dropped.
    sdk._async_httpx_client = type("Http", (ImageStreamingClient, own_class), {})(**sdk._async_httpx_client_args)
    sdk._http_options.httpx_async_client = sdk._async_httpx_client
    sdk._async_httpx_client.event_hooks["response"].append(divert)
    client = LangChainClient(chat, signs_prefix=False, gives_ending=True)
    return Integration(client, chat, max_tools=512, has_image_hook=True)


def _ollama(setup: Setup) -> Integration:
    given = setup.arguments
    connection = {"verify": setup.http.ssl_context, **given.get("client_kwargs", {})}
    key = {"Authorization": f"Bearer {given['api_key']}"} if "api_key" in given else {}
    connection["headers"] = key | given.get("default_headers", {}) | connection.get("headers", {})
    hooks = {"auth": _without_truncation, "event_hooks": {"response": [divert]}}
    chat = setup.chat(
        without=("api_key", "default_headers", "max_tokens", "max_retries"),
        num_predict=given.get("num_predict", given.get("max_tokens")),
        client_kwargs=connection,
        async_client_kwargs=hooks | given.get("async_client_kwargs", {}),
    )
    client = LangChainClient(chat, signs_prefix=False, gives_ending=True)
    return Integration(client, chat, has_image_hook="auth" not in given.get("async_client_kwargs", {}))


def _without_truncation(request: Any) -> Any:
    """Tells Ollama to refuse a prompt that is too long, which it would otherwise cut in silence.

    Its Python client has no argument for that, and `auth` is the hook with which httpx lets a request be rewritten.
    """
    body = json.loads(request.content) | {"truncate": False, "shift": False}
    headers = {name: value for name, value in request.headers.items() if name != "content-length"}
    whole = type(request)(request.method, request.url, headers=headers, json=body, extensions=request.extensions)
    return with_images_streamed(whole)


def _any_other(setup: Setup) -> Integration:
    chat = setup.chat()
    return Integration(LangChainClient(chat), chat, retries_by_itself=_takes(chat, "max_retries"))


def _takes(chat: Any, argument: str) -> bool:
    fields = type(chat).model_fields
    aliases = (getattr(each.validation_alias, "choices", [each.validation_alias]) for each in fields.values())
    return argument in fields or any(argument in names for names in aliases)


def _refuse_ignored(name: str, chat: Any, arguments: Mapping[str, Any]) -> None:
    """Raises `FieldError` for an argument that the LangChain class does not know, and would drop in silence."""
    if _takes(chat, "model_kwargs") or _takes(chat, "additional_model_request_fields"):
        return
    for argument in sorted(arguments.keys() - {"max_retries", "api_key"}):  # These two are given unasked.
        if not _takes(chat, argument) and argument not in (chat.model_extra or ()):
            setting = _SETTING_NAMES.get(argument, argument)
            is_option = setting not in ("base_url", "headers", "temperature", "max_tokens")
            path = ("model", "options", setting) if is_option else ("model", setting)
            raise FieldError(path, f"{'.'.join(path)}: {name} has no such setting")


_PROVIDERS: dict[str, Callable[[Setup], Integration]] = {
    "anthropic": _anthropic,
    "azure_openai": _azure,
    "deepseek": _deepseek,
    "google_genai": _gemini,
    "mistralai": _mistral,
    "ollama": _ollama,
    "openai": _openai,
    "openrouter": _openrouter,
}
