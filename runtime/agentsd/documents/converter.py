"""The child process that turns documents into text, under a cap on memory and time.

It reads a line of `KIND SIZE SECONDS` and then the file's bytes, and answers with a line of JSON, until its input ends.
"""

import contextlib
import io
import json
import resource
import signal
import sys
import zipfile
from typing import Any

from agentsd.documents.limits import MOST_CHARS, MOST_MEMORY_BYTES, MOST_UNPACKED_BYTES

_OLE = b"\xd0\xcf\x11\xe0"  # how a .doc begins, and a .docx that has a password
_ENCRYPTED = "is encrypted; save a copy without a password"
_TOO_LONG = f"expands past the limit of {MOST_CHARS:,} characters"
_STYLES = "\n".join(
    ["p[style-name='Title'] => h1:fresh", *(f"p[style-name^='Heading {n}'] => h{n}:fresh" for n in range(1, 7))]
)
_PATIENCE = 6  # how many times its processor time a document may take on the clock


class _Refused(Exception):
    """Its text says why, and follows the file's name."""


def _pdf(data: bytes) -> dict[str, Any]:
    import pypdfium2

    try:
        pdf = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY):
            raise _Refused(_ENCRYPTED) from None
        raise
    texts, scanned, size = [], [], 0
    with contextlib.closing(pdf):
        for number, page in enumerate(pdf, 1):
            text = page.get_textpage().get_text_bounded().replace("\r\n", "\n").replace("\f", "\n")
            texts.append(text.replace("\x02", "").strip())  # PDFium's mark for a hyphen at a line's end
            if (size := size + len(text)) > MOST_CHARS:
                raise _Refused(_TOO_LONG)
            if not texts[-1] and any(page.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_IMAGE])):
                scanned.append(number)
            page.close()
        if scanned and not any(texts):
            raise _Refused("is a scan: it has pictures and no text; run it through OCR")
        return {"text": "\f".join(texts), "title": pdf.get_metadata_value("Title"), "scanned": scanned}


def _docx(data: bytes) -> dict[str, Any]:
    import mammoth

    if data.startswith(_OLE):
        is_encrypted = "EncryptedPackage".encode("utf-16-le") in data
        raise _Refused(_ENCRYPTED if is_encrypted else "is in Word's old format; save it as docx")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        size = sum(each.file_size for each in archive.infolist() if each.filename.endswith((".xml", ".rels")))
    if size > MOST_UNPACKED_BYTES:
        raise _Refused(f"expands past the limit of {MOST_UNPACKED_BYTES:,} bytes")
    options = {"style_map": _STYLES, "include_embedded_style_map": False}
    return _html(mammoth.convert_to_html(io.BytesIO(data), convert_image=lambda _: [], **options).value)


def _html(data: bytes | str) -> dict[str, Any]:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    soup = BeautifulSoup(data, "html.parser")
    title = soup.title.get_text() if soup.title else ""
    for hidden in soup(["title", "script", "style", "template", "svg"]):
        hidden.extract()
    for picture in soup("img"):
        picture.replace_with(str(picture.get("alt") or ""))
    for link in soup("a", href=lambda to: bool(to and to.startswith(("#", "data:")))):
        link.unwrap()
    converter = MarkdownConverter(
        heading_style="atx",
        table_infer_header=True,
        escape_underscores=False,
        escape_asterisks=False,
        wrap=True,
        wrap_width=None,
    )
    return {"text": converter.convert_soup(soup).strip(), "title": title}


def _converted(kind: str, data: bytes) -> dict[str, Any]:
    try:
        found = {"pdf": _pdf, "docx": _docx, "html": _html}[kind](data)
    except _Refused as refusal:
        return {"cause": str(refusal)}
    except ImportError:
        return {"cause": "needs an extra; in agentsd's source folder, run pip install '.[documents]'"}
    except MemoryError:
        return {"cause": f"expands past the limit of {MOST_MEMORY_BYTES:,} bytes of memory"}
    except RecursionError:
        return {"cause": "is nested too deeply"}
    except Exception:  # noqa: BLE001  The libraries raise errors of every kind for a broken file.
        return {"cause": f"is damaged, or is no {kind} file"}
    if len(found["text"]) > MOST_CHARS:
        return {"cause": _TOO_LONG}
    return found if found["text"].strip() else {"cause": "has no text"}


def main() -> None:
    """Answers each document in turn. The timers' signals end the process, also inside a library's C code."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError):  # macOS has no such cap, and a lower one may be in force.
        resource.setrlimit(resource.RLIMIT_AS, (MOST_MEMORY_BYTES, MOST_MEMORY_BYTES))
    while line := sys.stdin.buffer.readline():
        kind, size, seconds = line.decode().split()
        data = sys.stdin.buffer.read(int(size))
        signal.setitimer(signal.ITIMER_PROF, float(seconds))
        signal.setitimer(signal.ITIMER_REAL, float(seconds) * _PATIENCE)
        answer = json.dumps(_converted(kind, data))
        signal.setitimer(signal.ITIMER_REAL, 0)
        sys.stdout.write(f"{answer}\n")
        sys.stdout.flush()


if __name__ == "__main__":
    main()
