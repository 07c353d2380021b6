"""Turns the result of an MCP tool, as it is on the wire, into the text that the model gets."""

import contextlib
import json
from collections.abc import Mapping
from typing import Any

from agentsd.conversation.image import Image
from agentsd.errors import InvalidInput


def result_text(result: Mapping[str, Any]) -> str:
    """The result's content, and after it the structured content, unless the content holds that already.

    It takes any result, also one that breaks the specification, because the call has been made.
    """
    content = result.get("content") or []
    blocks = content if isinstance(content, list) else [content]
    texts = [_block_text(block) for block in blocks]
    structured = result.get("structuredContent")
    if structured is not None and not _is_held(structured, blocks, texts):
        data = json.dumps(structured, ensure_ascii=False)
        for encoded in filter(None, map(_encoded_bytes, blocks)):
            data = data.replace(json.dumps(encoded), '"[left out]"')
        texts.append(data)
    return "\n".join(filter(None, texts))


def result_images(result: Mapping[str, Any]) -> list[Image]:
    """The images in a result's content."""
    content = result.get("content") or []
    return [image for block in (content if isinstance(content, list) else [content]) if (image := _image(block))]


def _image(block: Any) -> Image | None:
    encoded = _encoded_bytes(block)
    with contextlib.suppress(InvalidInput):  # It is a sound, a file, or a kind of image that models do not take.
        return Image.from_base64(encoded) if isinstance(encoded, str) else None
    return None


def _block_text(block: Any) -> str:
    if not isinstance(block, dict):
        return str(block)
    if block.get("type") == "resource_link":
        return f"[{block.get('name')}: {block.get('uri')}]"
    text = _body(block).get("text")
    if text is None and _image(block):
        return "[an image]"
    if text is None:
        return f"[{block.get('type')} left out: only text and images are passed on]"
    return text if isinstance(text, str) else json.dumps(text, ensure_ascii=False)


def _body(block: dict[str, Any]) -> dict[str, Any]:
    resource = block.get("resource")
    return resource if isinstance(resource, dict) else block


def _encoded_bytes(block: Any) -> Any:
    """The base64 of an image, a sound or a file, which some servers repeat in the structured content."""
    return (_body(block).get("data") or _body(block).get("blob")) if isinstance(block, dict) else None


def _is_held(structured: Any, blocks: list[Any], texts: list[str]) -> bool:
    """Whether the content says the same. SDKs wrap a value that is no object, as in `{"result": 5}`."""
    values = [_parsed(text) for text in texts]
    if structured in values or (structured == {} and any(texts)):
        return True
    is_wrapper = isinstance(structured, dict) and len(structured) == 1
    if not is_wrapper or not any(texts):
        return False
    [wrapped] = structured.values()
    return wrapped in (*texts, *values, texts, values, blocks)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
