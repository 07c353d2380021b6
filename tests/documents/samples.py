"""Documents for tests.

Chromium printed `chromium.*` and `scan.pdf` in `files/`, and LibreOffice saved the others. All but the scan and the
prices are one short handbook.
"""

import base64
import io
import zipfile
import zlib
from pathlib import Path

FILES = Path(__file__).with_name("files")


def sample(name):
    return (FILES / name).read_bytes()


def data_url(data, media_type="application/octet-stream"):
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def file_part(name, data=None):
    return {"type": "file", "file": {"filename": name, "file_data": data_url(sample(name) if data is None else data)}}


def docx_with(more):
    """The handbook, with more XML at the start of its body."""
    packed = io.BytesIO()
    with zipfile.ZipFile(FILES / "handbook.docx") as old, zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"<w:body>", b"<w:body>" + more))
    return packed.getvalue()


def pdf_of(piece, times):
    """A PDF whose one page is drawn by `piece`, so many times over."""
    packer = zlib.compressobj()
    first, further = (packer.compress(piece) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    stream = first + further * (times - 1)
    return (
        b"%%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
        b"3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents 4 0 R>>endobj\n"
        b"4 0 obj<</Length %d/Filter/FlateDecode>>stream\n%s\nendstream endobj\ntrailer<</Root 1 0 R>>\n%%%%EOF"
    ) % (len(stream), stream)
