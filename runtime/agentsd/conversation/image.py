"""An image in a message."""

import base64
import binascii
import hashlib
import re
from dataclasses import dataclass, field
from typing import Self

from agentsd.errors import InvalidInput
from agentsd.util.garbage import note_allocation

IMAGE_TOKENS = 1600
"""What an image counts for in the window: about the most that providers charge, once they have scaled it down."""

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8",
    "image/webp": rb"RIFF....WEBP",
}


@dataclass(frozen=True)
class Image:
    """An image, known by the digest of its bytes. One that comes from the log has no `data`."""

    digest: str
    media_type: str
    data: bytes | None = field(default=None, compare=False, repr=False)
    stored_size: int = field(default=0, compare=False)  # set when it is to be sent from the store
    marker: str = field(default="", compare=False)  # stands for its base64 until the request is sent

    @classmethod
    def from_base64(cls, text: str) -> Self:
        """Decodes an image, whose type its bytes tell. Raises `InvalidInput`."""
        try:
            data = base64.b64decode("".join(text.split()), validate=True)
        except (binascii.Error, ValueError):
            raise InvalidInput("an image is not valid base64") from None
        note_allocation(len(data))
        return cls(hashlib.sha256(data).hexdigest(), media_type_of(data), data)

    @classmethod
    def from_url(cls, url: object) -> Self:
        """Decodes a `data:` URL. Any other is refused, since agentsd fetches nothing. Raises `InvalidInput`."""
        head, comma, text = url.partition(",") if isinstance(url, str) else ("", "", "")
        if not (comma and head.lower().startswith("data:") and head.lower().endswith(";base64")):
            raise InvalidInput("an image must come as a data: URL in base64; agentsd fetches none")
        return cls.from_base64(text)

    @property
    def size(self) -> int:
        """The number of its bytes, or 0 if they are not to be had."""
        return self.stored_size if self.data is None else len(self.data)

    @property
    def base64(self) -> str:
        """The image's bytes in base64, or its marker if it has one."""
        if self.marker:
            return self.marker
        note_allocation(self.size * 4 // 3)
        return base64.b64encode(self.data or b"").decode()

    @property
    def url(self) -> str:
        """The image as a `data:` URL."""
        return f"data:{self.media_type};base64,{self.base64}"


def media_type_of(data: bytes) -> str:
    """An image's type, by its first bytes. Raises `InvalidInput` for a kind that models do not take."""
    for media_type, signature in _SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            return media_type
    raise InvalidInput("an image must be a PNG, JPEG, GIF or WebP")
