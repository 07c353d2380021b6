"""`Download`: a response that has images in it."""

import asyncio
from collections.abc import AsyncIterator, Mapping

from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send


class Download(StreamingResponse):
    """Is sent as fast as its reader takes it, once one of the `slots` is free."""

    def __init__(
        self, slots: asyncio.Semaphore, pieces: AsyncIterator[bytes], media_type: str, headers: Mapping[str, str]
    ) -> None:
        super().__init__(pieces, headers=headers, media_type=media_type)
        self._slots = slots

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._slots:
            await super().__call__(scope, receive, send)
