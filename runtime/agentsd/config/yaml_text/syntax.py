"""Says why a text is not YAML, in terms of what a person typed or pasted."""

import re
import unicodedata

from ruamel.yaml.error import MarkedYAMLError

from agentsd.errors import ConfigError

_CONFLICT = re.compile(r"^<{7}( |$)", re.MULTILINE)
_LEADING_ODDITY = re.compile(r" *([^\S \n]|[\u200b\ufeff])")
_ODD_COLON = re.compile(r" *[\w-]+(\uff1a|:(?!//)[^ \n])")
_QUOTE_IT = "put text that begins with a symbol in quotes"


def character_name(char: str) -> str:
    """A character's name for an error message, such as `no-break space`."""
    return "tab" if char == "\t" else unicodedata.name(char, f"U+{ord(char):04X}").lower()


def odd_character(text: str) -> str:
    """A suffix for an error message that names the first non-ASCII character, which may look just like an ASCII one."""
    return next((f": it contains a {character_name(char)}" for char in text if not char.isascii()), "")


def colon_fault(line: str) -> str | None:
    """Why a line that looks like `key: value` is not one, or None if its colon is not at fault."""
    found = _ODD_COLON.match(line)
    if found is None:
        return None
    char = found[1][-1]
    instead = f", not a {character_name(char)}" if char.isspace() or char == "\uff1a" else ""
    return f"a key needs a plain colon and a space after it{instead}"


def syntax_error(file: str, text: str, error: MarkedYAMLError) -> ConfigError:
    """Turns the YAML parser's error into a `ConfigError` with the likely line and cause."""
    if conflict := _CONFLICT.search(text):
        return ConfigError(file, text.count("\n", 0, conflict.start()) + 1, "an unresolved merge conflict")
    lines = text.split("\n")
    problem, context = error.problem or "", error.context or ""
    unclosed = any(word in context for word in ("quoted", "flow", "simple key")) and error.context_mark
    number = min((error.context_mark if unclosed else error.problem_mark).line, len(lines) - 2)
    if "mapping values" in problem or "<document start>" in problem:
        # A line that is no key reads as text that runs on, so the parser only stumbles at the next colon.
        above = next((i for i in reversed(range(number)) if lines[i].strip()[:1] not in ("", "#")), number)
        number = above if colon_fault(lines[above]) or _LEADING_ODDITY.match(lines[above]) else number
    return ConfigError(file, number + 1, f"not valid YAML: {_cause(lines[number], problem, context)}")


def _cause(line: str, problem: str, context: str) -> str:
    if odd := _LEADING_ODDITY.match(line):
        return f"a {character_name(odd[1])} indents this line; indent with plain spaces"
    if hidden := re.search("[\x85\u2028\u2029]", line):
        return f"this line has a hidden line break ({character_name(hidden[0])}); replace it with an ordinary one"
    if "single document" in context:
        return "a second YAML document begins here; a file describes one agent"
    if "quoted" in context and "end of stream" in problem:
        return "a quote opened on this line is never closed"
    if "double-quoted" in context and "escape" in problem:
        return "a backslash inside double quotes begins an escape; use single quotes, or double the backslash"
    if "flow" in context and "'{'" in problem:
        return "inside braces or brackets, put text that contains ${VAR} or '{' in quotes"
    if fault := colon_fault(line):
        return fault
    if "'\\t'" in problem:
        return "a tab stands where only spaces may"
    if "mapping values" in problem:
        curly = " (straight ones, not curly)" if re.search("[\u2018\u201c\u201e]", line) else ""
        return f"unexpected ': '; check the indentation, or put text that contains ': ' in quotes{curly}"
    if "simple key" in context:
        return "expected `key: value`, with a plain colon and a space after it"
    if "undefined alias" in problem:
        return f"'*' begins an alias, and no anchor has that name; {_QUOTE_IT}"
    if "block end" in problem or "cannot start any token" in problem:
        return f"{problem}; check the indentation, or {_QUOTE_IT}"
    return f"{problem} {context}".strip()
