"""Documents and tables in `knowledge`."""

import json
import os
import sys
import time
from contextlib import closing

import pypdfium2
import pytest

from agentsd.config import knowledge
from agentsd.config.knowledge import PASSAGE_CHARS, passages_of
from agentsd.documents import reader
from agentsd.documents.reader import DocumentReader, Extracts
from documents.samples import FILES, docx_with, pdf_of, sample
from support.directory import use
from support.internals import reconcile_all, roll_back


@pytest.fixture(autouse=True)
def nothing_is_cached(monkeypatch):
    monkeypatch.setattr(knowledge, "_EXTRACTS", Extracts(10**7))


@pytest.fixture
def knowing(agents, start):
    async def started(files):
        agents.write("bot.yaml", "knowledge: help\n")
        for name, data in files.items():
            agents.write(f"help/{name}", data)
        return await start()

    return started


async def found(runtime, query):
    result = await use(runtime["bot"], "search_knowledge", query=query)
    return [] if result == "Nothing was found." else json.loads(result)


def warnings(runtime):
    return {each["file"].removeprefix("help/"): each["message"] for each in runtime["bot"].status()["warnings"]}


async def test_documents_are_searched_with_page_or_heading_and_only_a_changed_one_is_read_again(
    knowing, agents, monkeypatch
):
    names = ["chromium.pdf", "handbook.pdf", "handbook.docx", "handbook.html", "chromium.html"]
    runtime = await knowing({name: sample(name) for name in names})
    first, hits = agents.head(), await found(runtime, "toaster")
    assert {each["file"]: each["heading"] for each in hits} == {
        f"help/{name}": "Page 2" if name.endswith("pdf") else "Returns > Warranty" for name in names
    }
    assert all("lasts two years" in each["text"] and "Lid_2" in each["text"] for each in hits)
    assert all("Café Müller" in each["text"] for each in await found(runtime, "kettle"))
    assert await found(runtime, "zzscript") == [] and warnings(runtime) == {}
    assert {"help/chromium.pdf", "help/chromium.html"} <= {each["file"] for each in await found(runtime, "staff")}

    read, convert = [], DocumentReader._convert
    monkeypatch.setattr(DocumentReader, "_convert", lambda *given: read.append(given[1]) or convert(*given))
    agents.write("help/handbook.docx", docx_with(b"<w:p><w:r><w:t>Gift cards never expire.</w:t></w:r></w:p>"))
    await reconcile_all(runtime)
    assert [each["file"] for each in await found(runtime, "gift")] == ["help/handbook.docx"]
    await roll_back(runtime, to=first)
    assert await found(runtime, "gift") == [] and read == ["docx"]


@pytest.mark.slow
async def test_what_can_not_be_read_is_named_with_its_cause_and_the_rest_serves(knowing, tmp_path):
    mixed = pypdfium2.PdfDocument(FILES / "handbook.pdf")
    mixed.import_pages(pypdfium2.PdfDocument(FILES / "scan.pdf"))
    mixed.save(tmp_path / "mixed.pdf")
    faulty = {
        "scan.pdf": (sample("scan.pdf"), "is a scan"),
        "encrypted.pdf": (sample("encrypted.pdf"), "is encrypted"),
        "encrypted.docx": (sample("encrypted.docx"), "is encrypted"),
        "old.docx": (sample("old.doc"), "old format"),
        "cut.pdf": (sample("chromium.pdf")[:3000], "is damaged"),
        "cut.docx": (sample("handbook.docx")[:3000], "is damaged"),
        "bomb.docx": (docx_with(b" " * 2**25), "expands past the limit of 33,554,432 bytes"),
        "mixed.pdf": ((tmp_path / "mixed.pdf").read_bytes(), "only pictures, and are not searched: 3"),
    }
    large = sample("chromium.pdf").replace(b"%%EOF", b"%%EOF\n") + b"%" + os.urandom(2**20).hex().encode()
    runtime = await knowing({name: data for name, (data, _) in faulty.items()} | {"large.pdf": large})
    said = warnings(runtime)
    assert "help/encrypted.pdf" in said["encrypted.docx"] and said.keys() == faulty.keys() - {"encrypted.pdf"}
    assert [name for name in said if faulty[name][1] not in said[name]] == []
    assert {each["file"] for each in await found(runtime, "toaster")} == {"help/mixed.pdf", "help/large.pdf"}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps memory")
def test_a_document_is_stopped_at_the_cap_on_memory_or_time_and_the_next_is_read(monkeypatch):
    bomb = pdf_of(b" " * 2**20, 600)
    with closing(DocumentReader(Extracts(10**6))) as documents:
        began = time.monotonic()
        assert "536,870,912 bytes of memory" in documents.read("pdf", bomb).cause and time.monotonic() - began < 20
        assert "toaster" in documents.read("pdf", sample("handbook.pdf")).text
        monkeypatch.setattr(reader, "MOST_SECONDS", 0.5)
        assert "limit of 0.5 seconds" in documents.read("html", b"<p>word</p>" * 10**6).cause
        assert "larger than the limit" in documents.read("html", bytes(2**24 + 1)).cause


@pytest.mark.slow
async def test_without_the_extra_the_warning_says_to_install_it(knowing, tmp_path, monkeypatch):
    for name in ("pypdfium2", "markdownify"):
        (tmp_path / f"{name}.py").write_text("raise ModuleNotFoundError")
    monkeypatch.syspath_prepend(tmp_path)
    runtime = await knowing({name: sample(name) for name in ("handbook.pdf", "chromium.html")})
    assert ["pip install '.[documents]'" in each for each in warnings(runtime).values()] == [True, True]
    assert [each["file"] for each in await found(runtime, "toaster")] == ["help/chromium.html"]


@pytest.mark.slow
async def test_a_secret_in_a_compressed_document_is_refused(knowing, agents, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "a-secret-to-look-for")
    runtime = await knowing({"a.md": "Hello."})
    agents.write("help/keys.docx", docx_with(b"<w:p><w:r><w:t>a-secret-to-look-for</w:t></w:r></w:p>"))
    await reconcile_all(runtime)
    assert "value of a secret (SHOP_API_KEY)" in str(runtime["bot"].status()["error"])


@pytest.mark.slow
async def test_pages_are_found_by_name_and_files_that_are_no_text_get_one_line(knowing):
    pages = {"ParentalLeave.md": "Ask Ida.", "sick_days/index.md": "Ask Ida.", "prices.csv": sample("prices.csv")}
    pages |= {"a.md": "---\ntitle: Travel policy\n---\nTake the train.", "menu.txt": "Café".encode("cp1252")}
    runtime = await knowing(pages | {f"{number:03}.png": b"\x89PNG\r\n\0" for number in range(200)})
    for query, name in (("parental leave", "ParentalLeave.md"), ("sick", "sick_days/index.md"), ("travel", "a.md")):
        assert [each["file"] for each in await found(runtime, query)] == [f"help/{name}"]
    [row] = await found(runtime, "samovar")
    assert row["text"].startswith("| Article | Price | Stock |") and "| Samovar, large | 89.9 | 7 |" in row["text"]
    said = warnings(runtime)
    assert len(said) == 2 and "and 196 more" in said["000.png"] and "Windows code page" in said["menu.txt"]


@pytest.mark.parametrize(
    ("form", "head", "row"),
    [
        ("markdown", "# Prices\nOf today.\n\n| Item | Euros |\n|:--|--:|\n", "| item{0} | {0},5 |\n"),
        ("csv", "Item,Euros\n", 'item{0},"{0},5"\n'),
        ("csv", "Our prices;\n\nItem;Euros\n", "item{0};{0},5\n"),
        ("csv", "Item\tEuros\n", "item{0}\t{0},5\n"),
    ],
)
def test_every_row_of_a_long_table_comes_once_and_with_its_header(form, head, row):
    passages = [each.text for each in passages_of(head + "".join(map(row.format, range(500))), form)]
    for number in range(500):
        [passage] = [each for each in passages if f"| item{number} | {number},5 |" in each]
        assert passage.count("| Item | Euros |") == 1 and len(passage) <= PASSAGE_CHARS


def test_text_after_a_table_gets_no_header():
    assert "|" not in passages_of("| a | b |\n|-|-|\n" + "| 1 | 2 |\n" * 200 + "\n" + "word " * 600)[-1].text


@pytest.mark.parametrize(
    ("head", "header"),
    [
        ("Exported,2024-01-01\nItem,Euros,Stock,Note\n", "| Item | Euros | Stock | Note |"),
        ("Details,Values,,\nItem,Euros,Stock,Note\n", "| Item | Euros | Stock | Note |"),
        (",2023,2024,2025\n", "|  | 2023 | 2024 | 2025 |"),
        ("Item,Euros,Stock,\n", "| Item | Euros | Stock |  |"),
    ],
)
def test_the_header_of_a_csv_file_is_told_from_what_stands_around_it(head, header):
    last = passages_of(head + "kettle,19,3,new\n" * 200, "csv")[-1].text
    assert last.split("\n")[0].split() == header.split()
