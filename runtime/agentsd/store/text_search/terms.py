"""Turns text into the terms of the full-text indexes. The database then stems the English ones."""

import json
import re
import unicodedata
import zlib

QUOTED = "What was said earlier in this conversation"  # It begins a search's own result, which is not indexed again.
SEQS = 2**31  # A message's id in the index is its conversation's times this, plus its `seq`.
MEMORY_IDS = 2**38
_INDEXED_CHARS = 20_000
_QUERY_CHARS, _QUERY_TERMS = 8000, 128
_ASCII_WORD = re.compile("[a-z0-9]+")
_HAN = "\u3400-\u9fff"
# Thai, Lao, Burmese, Khmer, Japanese, Chinese and Korean do not part their words by spaces alone.
_UNSPACED = re.compile(f"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff{_HAN}\uac00-\ud7af]+")
_SYLLABLE = re.compile(f"[{_HAN}\uac00-\ud7af]")
_LONE_HAN = re.compile(f"(?<![{_HAN}])[{_HAN}](?![{_HAN}])")
# Marks that writers may leave out: accents, Hebrew and Arabic vowels, variation selectors.
_OPTIONAL_MARKS = re.compile("[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u065f\ufe00-\ufe0f]")
_COMMON = frozenset(
    re.findall(
        r"\w+",
        "a an and are as at be but by can did do does for from has have how i if in is it me my of on or our s so that "
        "the their there this to was we were what when where which who why will with you your",
    )
)
# What any two exchanges with an assistant have in common, and which so tells nothing of either.
_EVERYDAY = frozenset(
    re.findall(
        r"\w+",
        "about above account after afternoon again ago all already also always another answer any anything ask asked "
        "back bad because been before being below best better both bye call called came can cannot change check come "
        "could course day days dear details didn doesn doing don done down each else even evening ever every false "
        "few find fine first found get gets getting give glad going good goodbye got great had happy hello help her "
        "here hey him his hope info information into isn issue its just keep know last later let like little long look "
        "looking made make many may maybe message might more morning most much must need needed needs never new next "
        "none not note nothing now null number off okay once one only order other out over own please problem put "
        "question really request right said same say see send sent she should show since some something soon sorry "
        "still such sure take tell than thank thanks them then these they thing things think those time today told "
        "tomorrow too tried true try two understand until use used user using very wait want wanted wants way week "
        "welcome well went while without won work works would yes yesterday yet yours",
    )
)
# English endings that the databases' stemmers cut off or change.
_ENDINGS = re.findall(
    r"\w+",
    "ing ings ingly ed edly ies ied ement ements ments ness ation ations ational ationally ator ators ating ated ates "
    "ately ization izations izing ized izes izer ality alities ally alism ability abilities ibility ably able ables "
    "ible ance ances ancy ence ences ency ently ents ants ative atively iveness ively ivity ives ical ically icate "
    "ication icity ics fully fulness ously ousness ions ional ionally ity ities ism ers ered ering als",
)
_SHORTEST_PREFIX = 2  # A single letter begins too many words.


class Prefix(str):
    """A term that matches every indexed term which begins with it."""


def searchable(content: str) -> str:
    """The part of a message's content that is indexed."""
    return "" if content.startswith(QUOTED) else content[:_INDEXED_CHARS]


def text_of_message(body: str) -> str:
    """What is indexed of a stored message."""
    return searchable(json.loads(body)["content"])


def memory_key(scope: str, memory_id: int) -> int:
    """A memory's id in the index. Those of one scope lie together, so that a user's recall reads only her own."""
    return zlib.crc32(scope.encode()) % 2**24 * MEMORY_IDS + memory_id


def text_of_memory(body: str) -> str:
    """What is indexed of a stored memory: its content and tags."""
    memory = json.loads(body)
    return " ".join([memory["content"], *memory["tags"]])


def stored_terms(text: str) -> list[str]:
    """The terms under which a text is indexed.

    SQLite's indexes keep no copy of a text, and need the same terms again to remove it. So a change to what this
    gives needs a migration that fills them anew.
    """
    return _terms(text, _SYLLABLE)


def telling_terms(text: str) -> set[str]:
    """The terms by which a text could be recognised in another: neither very common nor very short ones."""
    return {term for term in stored_terms(text) if len(term) > 2 or not term.isascii()} - _COMMON - _EVERYDAY


def query_terms(text: str, *, common: bool) -> list[str]:
    """The terms to search for. Words such as "the" count only if `common` is set and there are no others."""
    terms = [*dict.fromkeys(_terms(text[:_QUERY_CHARS], _LONE_HAN))]
    telling = [term for term in terms if term not in _COMMON]
    return (telling or (terms if common else []))[:_QUERY_TERMS]


def completions(term: str) -> list[str]:
    """The other terms that a word may stand for while a person is still typing it.

    The index holds stems, and "billi" is no prefix of "bill". So the word is also tried with each ending that it may
    have begun, which gives "billing".
    """
    if len(term) < _SHORTEST_PREFIX:
        return []
    whole = {term + "ing"}  # "shipp" has begun no ending, and yet is longer than its stem.
    for ending in _ENDINGS:
        whole.update(term + ending[typed:] for typed in range(1, len(ending)) if term.endswith(ending[:typed]))
    return [*sorted(whole), Prefix(term)]


def _terms(text: str, single: re.Pattern[str]) -> list[str]:
    """Splits text into terms. In scripts without spaces, each pair of characters is one, as is each `single` match."""

    def split(found: re.Match[str]) -> str:
        run = found[0]
        pairs = [run[i : i + 2] for i in range(len(run) - 1)]
        return " ".join(["", *([*pairs, *single.findall(run)] if pairs else [run]), ""])

    if text.isascii():  # The same result, ten times as fast.
        return _ASCII_WORD.findall(text.lower())
    folded = unicodedata.normalize("NFC", _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFKD", text).casefold()))
    words = folded.translate({ord(char): " " for char in set(folded) if unicodedata.category(char)[0] not in "LMN"})
    # SQLite would break a word at each mark that is left, such as a vowel of Hindi or Thai.
    return [term if term.isalnum() else f"x{term.encode().hex()}0" for term in _UNSPACED.sub(split, words).split()]
