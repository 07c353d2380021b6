"""Setting one value in a file keeps its comments and layout."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentsd.config.yaml_text.document import parse
from agentsd.config.yaml_text.splice import splice
from config.loading import LIMITS

OLD = [
    "",
    "instructions: old\n",
    "instructions: old   # c1\n",
    "instructions: '' # c1\n",
    'instructions: "old # text\n  goes on" # c1\n',
    "instructions: old\n  goes on\n",
    "instructions: # c1\n  # c2\n  old # c3\n",
    "instructions: | # c1\n  old\n\n  # text\n",
    "instructions: # c1\n  >-\n  old\n",
    "instructions: |\n",
    "instructions: {old} # c1\n",
    "instructions: *d # c1\n",
    "'instructions' : old\n    # c1\n",
]
BEFORE = ["", "# c4\n\n", "---\n", "model:\n    name: echo  # c5\n\n"]
AFTER = [
    "",
    "\n\n# c6\n",
    "tools: {}  # c7\n",
    "open_mode:\n  max_rebuilds: 1\n  # c8\n",
    "x: |\n  a\n\n# c9\n",
    "...\n",
]
PIECES = [*" \n\t:-|'\"\\{\u2028\xa0", "new", "\n", "no", "---", "é🙂"]


def spliced(text, value, path=("instructions",)):
    return splice("bot.yaml", text.encode(), path, value, LIMITS).decode()


@pytest.mark.parametrize("old", OLD)
@settings(max_examples=20)
@given(
    before=st.sampled_from(BEFORE),
    after=st.sampled_from(AFTER),
    value=st.text() | st.lists(st.sampled_from(PIECES)).map("".join) | st.just("one\ntwo\n"),
    indent=st.sampled_from(["", "  "]),
    saved=st.sampled_from([("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")]),
)
@pytest.mark.slow
def test_only_the_value_changes(old, before, after, value, indent, saved):
    def save(text):
        return re.sub(r"(?m)^(?!---|\.\.\.|$)", indent, text).replace("\n", saved[0])

    before += "description: &d about  # c0\n"
    data = save(before + old + after).encode(saved[1])
    result = splice("bot.yaml", data, ["instructions"], value, LIMITS)
    assert parse("bot.yaml", result, LIMITS).data == parse("bot.yaml", data, LIMITS).data | {"instructions": value}
    text = result.decode(saved[1])
    assert text.encode(saved[1]) == result
    assert text.startswith(save(before))
    assert text.endswith(save(after)) or not old
    assert sorted(re.findall(r"# c\d", text)) == sorted(re.findall(r"# c\d", before + old + after))


def test_lines_of_text_become_a_block_beside_the_old_comment():
    assert spliced("instructions: old  # why\n\nx: 1\n", "a\nb\n") == "instructions: |  # why\n  a\n  b\n\nx: 1\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{\n  "instructions": "old",\n  "x": 1\n}\n', '{\n  "instructions": "a\\nb",\n  "x": 1\n}\n'),
        ("{x: 1}  # why\n", '{"instructions": "a\\nb", x: 1}  # why\n'),
    ],
)
def test_a_file_in_braces_stays_so(text, expected):
    assert spliced(text, "a\nb") == expected


@pytest.mark.parametrize("tools", ["", "tools:\n", "tools: {}\n", "tools: {a: 1}\n", "tools:\n    a: 1\n"])
def test_an_entry_joins_its_collection(tools):
    data = parse("bot.yaml", spliced(f"{tools}b: 0\n", {"c": 2}, ["tools", "b"]).encode(), LIMITS).data
    assert data == {"tools": {"b": {"c": 2}} | ({"a": 1} if "a" in tools else {}), "b": 0}
