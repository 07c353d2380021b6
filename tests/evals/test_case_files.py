"""Files of cases as people save them, their errors and limits, and which cases are held out."""

import csv
import io
import json
import unicodedata

import pytest

from agentsd import Settings
from agentsd.config.cases import reading, repeats
from agentsd.errors import ConfigError, InvalidInput
from agentsd.evals.new_case import add_case
from agentsd.history.sources.opening import folder_at, make_loader
from evals.desk import is_held_out, table

CLEAN = 'input,expected,topic\n"Café, please",tea,drinks\n"Say ""hi""\nand go",hi,\n'
MEANT = [("Café, please", "tea", {"topic": "drinks"}), ('Say "hi"\nand go', "hi", {})]


def load(data, path="evals/cases.csv", more="", **others):
    files = {"bot.yaml": f"evals: {{quiz: {{cases: {path}}}}}\n{more}", path: data, **others}
    files = {name: each.encode() if isinstance(each, str) else each for name, each in files.items()}
    return make_loader(Settings()).load("bot", files.get)


def read(data, path="evals/cases.csv"):
    return [(case.say, case.expect.equals, case.labels) for case in load(data, path).cases["quiz"]]


def with_delimiter(delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(csv.reader(io.StringIO(CLEAN)))
    return text.getvalue()


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").rstrip(),
        with_delimiter("\t").encode("utf-16"),
        with_delimiter(";"),
        "sep=;\r\n" + with_delimiter(";"),
        '\n Input , EXPECTED,topic,,\n"Café, please", tea ,drinks,,\n,,,,\n\n "Say ""hi""\nand go","hi"  \n,,\n',
        ',input,expected,topic\n0,"Café, please",tea,drinks\n1,"Say ""hi""\nand go",hi,\n',
    ],
)
def test_a_table_means_the_same_however_it_was_saved(data):
    assert read(data) == MEANT


def test_json_lines_and_yaml_take_the_short_form_and_all_of_a_check():
    rows = [{"input": "a", "expected": 1.5, "id": 7, "hard": True}, {"say": ["b", "c"], "expect": {"json": {"x": 1}}}]
    as_yaml = "# cases\n- {input: a, expected: 1.5, id: 7, hard: true}\n- say: [b, c]\n  expect: {json: {x: 1}}\n"
    for spec in (load("\n\n".join(map(json.dumps, rows)), "e/c.jsonl"), load(as_yaml, "e/c.yaml")):
        short, long = spec.cases["quiz"]
        assert (short.id, short.say, short.expect.equals, short.labels) == ("7", "a", "1.5", {"hard": "true"})
        assert (long.say, long.expect.json_) == (["b", "c"], {"x": 1})


@pytest.mark.parametrize(
    ("suffix", "data", "line", "words"),
    [
        ("csv", "input,expected\na,b\nhello, world,c\n", 3, "put a text that has ',' in double quotes"),
        ("csv", 'input,expected\n"two\nlines",b\nc,\n', 4, "expected is empty"),
        ("csv", 'input,expected\na,b\n"never closed,b\nc,d\n', 3, "must end with one"),
        ("csv", "question,answer\na,b\n", 1, "must name a column 'input'"),
        ("csv", "input,expected,Input\na,b,c\n", 1, "two columns are named 'input'"),
        ("csv", "input,expected\na,b\n A,c\n", 3, "line 2 has the same input"),
        ("csv", "id,input,expected\n1,a,b\n1,c,d\n", 3, "line 2 has the same id"),
        ("csv", "input,expected\na,b\ncafé,c\n".encode("cp1252"), 3, "not UTF-8"),
        ("csv", b"PK\x03\x04\x14\x00", 1, "workbook"),
        ("csv", "", 1, "the file is empty"),
        ("jsonl", '{"input": "a", "expected": "b"}\n{"input": \n', 2, "one JSON object"),
        ("jsonl", '{"say": "a", "expect": {"equal": "b"}}\n', 1, "did you mean 'equals'"),
        ("jsonl", '{"input": "\\ud83d", "expected": "b"}\n', 1, "half of a character"),
        ("jsonl", "[" * 100_000, 1, "too deep"),
        ("yaml", "- {input: a, expected: b}\n- say: c\n  expect: {}\n", 3, "give at least one of"),
        ("yaml", "cases:\n  - {input: a, expected: b}\n", 1, "expected a list"),
        ("yaml", "- {input: a, expected: b}\n---\n- {input: c, expected: d}\n", 2, "a second document"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_row_is_an_error_with_its_line(suffix, data, line, words):
    with pytest.raises(ConfigError) as raised:
        load(data, f"evals/cases.{suffix}")
    assert (raised.value.file, raised.value.line) == (f"evals/cases.{suffix}", line) and words in raised.value.message


def test_a_case_that_is_there_twice_counts_once():
    spec = load("input,expected\na,b\nA ,B\n")
    assert spec.cases["quiz"].count == 1 and "cases.csv:3: the same case as on line 2" in str(spec.warnings[0])


def test_cases_are_refused_where_the_agent_could_read_them_or_would_be_one():
    skill = {"s/**": "s/a/SKILL.md\ns/a/cases.csv", "s/a/SKILL.md": "---\nname: a\ndescription: b\n---\nc"}
    with pytest.raises(ConfigError, match="the agent can read s/a/cases"):
        load(CLEAN, "s/a/cases.csv", "skills: [s]", **skill)
    with pytest.raises(ConfigError, match="would be an agent of its own"):
        load("[]", "cases.yaml")


def test_cases_have_limits_of_their_own(agents, monkeypatch):
    agents.write("bot.yaml", "evals: {quiz: {cases: evals/long.csv}}")
    loader, folder = make_loader(Settings()), folder_at(agents.path, Settings())
    agents.write("evals/long.csv", "input,expected\n" + "".join(f"{n} {'x' * 2000},y\n" for n in range(1000)))
    assert loader.load("bot", folder.read).cases["quiz"].count == 1000
    agents.write("evals/long.csv", b"x" * (reading.MOST_BYTES + 1))
    with pytest.raises(ConfigError, match="larger than the limit of 16,777,216"):
        loader.load("bot", folder.read)
    monkeypatch.setattr(repeats, "MOST_CASES", 7)
    with pytest.raises(ConfigError, match=":9: more than the limit of 7 cases"):
        load(table(range(500, 600)))


def test_editing_other_cases_moves_none_across():
    def held(data):
        return {case.say.lower() for case in load(data).cases["quiz"] if case.is_held_out(0.3)}

    first = held(table(range(1000)))
    assert 260 < len(first) < 340 and [n for n in range(12) if is_held_out(n)] == [2, 5, 10, 11]
    edited = table([*range(1500, 499, -1)]).replace("answer", "reply").replace("question", "QUESTION")
    assert held(edited) & {f"question {n}?" for n in range(1000)} == {it for it in first if int(it[9:-1]) >= 500}
    accents = "input,expected\n" + "".join(f"café {n},b\n" for n in range(20))
    assert len(held(accents)) == len(held(unicodedata.normalize("NFD", accents)))


@pytest.mark.parametrize(
    ("suffix", "data"),
    [
        ("csv", "topic;Input;expected\r\nx;a;b".encode("utf-8-sig")),
        ("tsv", "input\texpected\na\tb\n".encode("utf-16")),
        ("jsonl", b'{"input": "a", "expected": "b"}'),
        ("yaml", b"# mine\n---\n  - input: a\n    expected: b\n"),
    ],
)
def test_an_added_case_keeps_the_files_form_and_stays_text(agents, suffix, data):
    path, said = f"evals/cases.{suffix}", '=HYPERLINK("x");\t"é",\nmore: [lines]'
    check, folder = {"say": [said], "expect": {"equals": "@b"}}, folder_at(agents.path, Settings())
    file = agents.write(path, data)
    added = add_case(load(data, path), "quiz", check, folder)
    spec = load(file.read_bytes(), path)
    _, case = spec.cases["quiz"]
    assert file.read_bytes().startswith(data) and case.say in (said, [said]) and case.expect.equals == "@b"
    assert not spec.cases["quiz"].is_table or ("\"'=HYPER" in added["text"] and "\"'@b" in added["text"])
    with pytest.raises(InvalidInput, match="has this case already"):
        add_case(spec, "quiz", check, folder)
