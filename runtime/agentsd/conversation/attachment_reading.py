"""Reads the files of a request, whose text then is part of their messages. So nothing after a door knows of files."""

import asyncio
import base64
import json
import time
from contextlib import closing
from dataclasses import replace

from agentsd.conversation.attachment import Attachment, placeholder
from agentsd.conversation.message import Message
from agentsd.conversation.request import TurnRequest
from agentsd.documents.reader import DocumentReader, Extracts, Kind, kind_of, why_not_text
from agentsd.errors import InvalidInput
from agentsd.util.text import well_formed
from agentsd.util.threads import Pool

MOST_FILES = 8  # of one message
MOST_CHARS = 200_000  # of one message's files together
_MOST_FILES_IN_ALL = 100
_MOST_SECONDS_IN_ALL = 60
_BY_MEDIA_TYPE: dict[str, Kind] = {
    "application/pdf": "pdf",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": "docx",
    "text/html": "html",
}
_OTHER_KIND = "is of a kind that can't be read; attach a PDF, docx, HTML, CSV or text file"
_EXTRACTS = Extracts(10_000_000)  # A client may send its files again with every turn.
_THREADS = Pool(2, "agentsd-attachments")  # Each has one child process at a time, so this caps their memory too.


def forget_attached_texts() -> None:
    """Drops the texts that are kept in memory. Nothing tells whose each is, so an erasure takes them all."""
    _EXTRACTS.clear()


async def with_files_read(request: TurnRequest) -> TurnRequest:
    """The request with its files' text. Raises `InvalidInput` for a file of its last message, and for no other."""
    if not any(message.files for message in (*request.history, *request.messages)):
        return request
    return await asyncio.wrap_future(_THREADS.submit(_with_files_read, request))


def _with_files_read(request: TurnRequest) -> TurnRequest:
    *earlier, last = (*request.history, *request.messages)
    with closing(DocumentReader(_EXTRACTS)) as reader:
        files = _Files(reader)
        read = [files.into(last, is_new=True), *(files.into(each, is_new=False) for each in reversed(earlier))][::-1]
    return replace(request, history=read[: len(request.history)], messages=read[len(request.history) :])


class _Files:
    """Reads the files of one request, within its limits."""

    def __init__(self, reader: DocumentReader) -> None:
        self._reader = reader
        self._count = 0
        self._deadline = time.monotonic() + _MOST_SECONDS_IN_ALL

    def into(self, message: Message, *, is_new: bool) -> Message:
        if not message.files:
            return message
        parts, room = [message.content], MOST_CHARS
        for place, file in enumerate(message.files[: MOST_FILES + 1]):
            try:
                if place == MOST_FILES or (is_new and len(message.files) > MOST_FILES):
                    raise InvalidInput(f"a message has more than the limit of {MOST_FILES} files")
                if len(text := self._text_of(file)) > room:
                    raise _refusal(file, f"takes a message's files past the limit of {MOST_CHARS:,} characters")
                room -= len(text)
                parts.append(file.with_text(text))
            except InvalidInput as error:
                if is_new:
                    raise
                parts.append(placeholder(error))
        return replace(message, content="\n\n".join(filter(None, parts)), files=())

    def _text_of(self, file: Attachment) -> str:
        self._count += 1
        if self._count > _MOST_FILES_IN_ALL or time.monotonic() > self._deadline:
            limits = f"{_MOST_FILES_IN_ALL} files and {_MOST_SECONDS_IN_ALL} seconds"
            raise _refusal(file, f"is past a request's limit of {limits}")
        media_type, data = _decoded(file)
        if not (kind := kind_of(file.name, data) or _BY_MEDIA_TYPE.get(media_type)):
            return _plain_text(file, data)
        extract = self._reader.read(kind, data)
        if extract.cause:
            raise _refusal(file, extract.cause)
        if kind != "pdf":
            return extract.text
        pages = dict(enumerate(extract.text.split("\f"), 1)) | dict.fromkeys(extract.scanned, "(only a picture)")
        return "\n\n".join(f"[Page {number}]\n{text}" for number, text in pages.items())


def _decoded(file: Attachment) -> tuple[str, bytes]:
    """A file's media type, if it names one, and its bytes."""
    if isinstance(file.content, str):
        head, text = file.content[:300].lower().partition(",")[0], file.content.split(",", 1)[-1]
        is_url = head.startswith("data:") and head.endswith(";base64")
        if is_url or ":" not in head:
            try:
                data = base64.b64decode("".join(text.split()), validate=True)
            except ValueError:
                raise _refusal(file, "is not valid base64") from None
            return head[5:].partition(";")[0] if is_url else "", data
    raise _refusal(file, "must come as a data: URL in base64; agentsd fetches none, and keeps none by id")


def _plain_text(file: Attachment, data: bytes) -> str:
    try:
        text = well_formed(data.decode(json.detect_encoding(data))).replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise _refusal(file, why_not_text(data) or _OTHER_KIND) from None
    if "\0" in text or not text.strip():
        raise _refusal(file, _OTHER_KIND if text.strip() else "has no text")
    return text


def _refusal(file: Attachment, cause: str) -> InvalidInput:
    return InvalidInput(f"the attachment '{file.name}' {cause}")
