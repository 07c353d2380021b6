"""Models that turn texts into vectors: a small local one, or any behind an OpenAI-compatible `/embeddings`."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from agentsd.config.overlay import digest
from agentsd.config.schema import ModelConfig
from agentsd.config.variables import Environment
from agentsd.util.text import one_line
from agentsd.util.threads import in_own_thread, in_thread

LOCAL_MODEL = "Xenova/all-MiniLM-L6-v2"
_ONNX_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_LOCAL_TOKENS, _LOCAL_CHARS = 256, 4000
_REST_SECONDS = 30
_SECONDS = 10


class Embedder:
    """One embedding model. After a failure it is left alone for a while, and searches go by words."""

    def __init__(self, config: ModelConfig, environment: Environment, on_down: Callable[[str], None]) -> None:
        self._config, self._environment, self._on_down = config, environment, on_down
        self._expand = environment.expand
        self._kind, _, self._model = self._expand(config.name).strip().partition(":")
        self._model = self._model or LOCAL_MODEL
        self._url = self._expand(config.base_url or "") or None
        self.name = f"{self._kind}:{self._model} {digest([self._url or '', config.options])}"
        self._loading: asyncio.Future[Any] | None = None
        self._down_until = 0.0
        self._failed_with: dict[str, Any] = {}  # the credentials, of which new ones end the rest

    async def embed(self, texts: Sequence[str], *, patient: bool = False) -> Any:
        """A matrix with a row of length 1 for each text, or None while the model is down or still loading.

        The row of a text that the model refuses is all zeros.
        """
        if (self._expand(self._config.base_url or "") or None) != self._url:
            return None  # Its successor has the new address, and a new key must not go to the old one.
        credentials = self._credentials()
        if time.monotonic() < self._down_until and credentials == self._failed_with:
            return None
        self._loading = self._loading or asyncio.ensure_future(in_own_thread(self._load))
        loading = self._loading
        if not (await asyncio.wait([loading], timeout=None if patient else _SECONDS))[0]:
            return None
        try:
            model, seconds = loading.result(), self._config.timeout or _SECONDS * (6 if patient else 1)
            if self._kind == "local":
                async with asyncio.timeout(seconds):
                    found = await in_thread(model, texts)
            else:
                model.client = model.client.with_options(**credentials)
                found = await model.embed(texts, seconds)
            matrix = np.asarray(found, np.float32).reshape(len(texts), -1)
            return np.nan_to_num(matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-9))
        except Exception as error:  # noqa: BLE001 - whatever fails in a model's library, words still work
            self._loading = None if loading.exception() else loading
            await in_thread(self._environment.refresh)
            if self._credentials() != credentials:
                return await self.embed(texts, patient=patient)
            self._down_until, self._failed_with = time.monotonic() + _REST_SECONDS, credentials
            # A server's own words may quote the text, which is a user's.
            why = type(error).__name__ if self._loading else one_line(str(error), 300)
            self._on_down(f"the embeddings of {self._model} are down, so searches go by words: {why}")
            return None

    async def close(self) -> None:
        """Closes its connections."""
        if self._loading and self._loading.done() and not self._loading.exception() and self._kind != "local":
            await self._loading.result().client.close()

    def _load(self) -> Any:
        if self._kind == "local":
            return _load_local(self._model)
        client = import_module("openai").AsyncOpenAI(base_url=self._url, max_retries=0, **self._credentials())
        return import_module("agentsd.search.remote_embedder").RemoteEmbedder(client, self._model, self._config.options)

    def _credentials(self) -> dict[str, Any]:
        """The key and the headers as they are now, under the client's names for them."""
        config, expand = self._config, self._expand
        key = expand(config.api_key or "") or (None if self._url else self._environment.value("OPENAI_API_KEY"))
        headers = {name: expand(value) for name, value in config.headers.items()}
        return {"api_key": key or "none", "default_headers": headers}


def _load_local(model: str) -> Callable[[Sequence[str]], Any]:
    """Loads an ONNX model from a folder, or from the Hugging Face hub. Blocks."""
    try:
        runtime, hub, tokenizers = map(import_module, ("onnxruntime", "huggingface_hub", "tokenizers"))
    except ImportError:
        raise ImportError(
            "a local model needs an extra; in agentsd's source folder, run pip install '.[embeddings]'"
        ) from None

    def find(*names: str) -> str:
        is_folder = Path(model).is_dir()
        for name in names:
            found = str(Path(model, name)) if is_folder else hub.try_to_load_from_cache(model, name)
            if isinstance(found, str) and Path(found).is_file():  # The cache also has a marker for a missing file.
                return found
        for name in () if is_folder else names:
            with contextlib.suppress(import_module("huggingface_hub.errors").RemoteEntryNotFoundError):
                return str(hub.hf_hub_download(model, name))
        raise FileNotFoundError(f"{model} has no {' or '.join(names)}")

    tokenizer = tokenizers.Tokenizer.from_file(find("tokenizer.json"))
    tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(max_length=_LOCAL_TOKENS)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1  # The other cores are for turns.
    return partial(_mean_pooled, tokenizer.compile(), runtime.InferenceSession(find(*_ONNX_FILES), options))


def _mean_pooled(tokenizer: Any, session: Any, texts: Sequence[str]) -> list[Any]:
    """Embeds each text alone, since a batch wastes work on padding, and changes a quantised model's result."""
    found = []
    for text in texts:
        ids = np.array([tokenizer.encode(text[:_LOCAL_CHARS]).ids], np.int64)
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        inputs = {each.name: known[each.name] for each in session.get_inputs()}
        found.append(session.run(None, inputs)[0][0].mean(axis=0))
    return found
