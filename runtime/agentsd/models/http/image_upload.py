"""Gets a prompt's images to the provider in bounded memory.

A window of photos is tens of megabytes, of which a provider's package makes several copies, on the event loop. So a
package whose requests we can rewrite gets a short marker in place of each image's base64. The images are written in as
the request is sent, one at a time, and nothing of them is held while the model thinks. Any other package gets the
bytes, and its call holds room for all of them until it ends.
"""

import contextlib
import re
import secrets
from collections.abc import AsyncIterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import httpx2

from agentsd.conversation.image import Image
from agentsd.models.base import Prompt
from agentsd.models.images import with_each_image
from agentsd.store.images import Images
from agentsd.util.garbage import note_allocation
from agentsd.util.room import Share

_COPIES = 3  # that a package keeps of an image which it is given whole


@dataclass(frozen=True)
class _Upload:
    """The images of one model call, by their markers, and its room to read them in."""

    store: Images
    marked: Mapping[bytes, Image]
    share: Share

    @property
    def needs(self) -> int:
        return max((image.size for image in self.marked.values() if image.data is None), default=0)


_UPLOAD: ContextVar[_Upload | None] = ContextVar("upload", default=None)


@contextlib.asynccontextmanager
async def sendable(prompt: Prompt, *, streams_images: bool) -> AsyncIterator[Prompt]:
    """The prompt with its images' markers or bytes, once there is room for them. Raises `Overloaded`."""
    if (store := prompt.image_store) is None:
        yield prompt
        return
    sent = [image for message in prompt.messages for image in message.images if image.size]
    share, marked = Share(store.room), dict[bytes, Image]()
    try:
        if streams_images:
            # A marker is valid base64, and no text can hold it, since it is new for each call.
            ready = {image.digest: replace(image, marker=secrets.token_hex(16)) for image in sent}
            marked |= {image.base64.encode(): image for image in ready.values()}
            upload = _Upload(store, marked, share)
            await store.wait_for_room(share, upload.needs)
            _UPLOAD.set(upload if ready else None)
        else:
            await store.wait_for_room(share, sum(image.size for image in sent))
            note_allocation(_COPIES * share.size)
            ready = {image.digest: replace(image, data=await store.read(image)) for image in sent}
        yield with_each_image(prompt, lambda image: ready[image.digest] if image.size else image)
    finally:
        _UPLOAD.set(None)
        marked.clear()  # A connection keeps the context in which it was opened.
        share.release()


def with_images_streamed(request: Any) -> Any:
    """A request of httpx or httpx2, with each image of the model call under way in place of its marker."""
    if (upload := _UPLOAD.get()) is None:
        return request
    body = _Body(upload, re.split(b"(%b)" % b"|".join(upload.marked), request.content))
    headers = request.headers.copy()
    headers["Content-Length"] = str(body.length)
    return type(request)(request.method, request.url, headers=headers, content=body, extensions=request.extensions)


class ImageStreamingClient(httpx2.AsyncClient):
    """An HTTP client that sends its requests `with_images_streamed`."""

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if (upload := _UPLOAD.get()) is None:
            return await super().send(request, **options)
        await request.aread()
        await upload.share.take(upload.needs)  # A retry waits anew, before it connects.
        try:
            return await super().send(with_images_streamed(request), **options)
        finally:
            upload.share.release()


@dataclass(frozen=True)
class _Body:
    """A request's body, in parts of which some are markers. It can be read again, for a redirect."""

    upload: _Upload
    parts: list[bytes]

    @property
    def length(self) -> int:
        marked = self.upload.marked
        return sum((marked[part].size + 2) // 3 * 4 if part in marked else len(part) for part in self.parts)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        await self.upload.share.take(self.upload.needs)
        for part in self.parts:
            if image := self.upload.marked.get(part):
                async for piece in self.upload.store.in_base64(image):
                    yield piece
            else:
                yield part
        self.upload.share.release()
