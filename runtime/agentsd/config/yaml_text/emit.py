"""Writes plain data as YAML that reads well in a diff and reads back exactly."""

import io
import json
import re
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

_BARE = re.compile(r"[\w$/][^\n]*")
# Python calls these unprintable, yet they are ordinary in emoji and in French, Persian or Japanese text.
_HARMLESS = dict.fromkeys(map(ord, "\u00a0\u200c\u200d\u200e\u200f\u202f\u3000"), "x")


class _Representer(SafeRepresenter):
    """Writes YAML without aliases, and with our own choice of quoting."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> Any:
        """Writes a string bare, as a block or in quotes: the plainest style that reads back exactly."""
        lines = text.split("\n")
        style: str | None
        if not all(line.translate(_HARMLESS).isprintable() and not line.endswith(" ") for line in lines):
            style = '"'
        elif len(lines) > 1:
            style = '"' if text.startswith((" ", "\n")) or text.endswith("\n\n") else "|"
        else:
            style = None if _BARE.fullmatch(text) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=style)


_Representer.add_representer(str, _Representer.represent_text)


def to_yaml(data: Any) -> str:
    """The data as block-style YAML, with its keys in their given order."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 2**30
    yaml.indent(mapping=2, sequence=4, offset=2)
    output = io.StringIO()
    yaml.dump(data, output)
    return output.getvalue()


def to_flow(data: Any) -> str:
    """The data as YAML on one line, for use inside braces."""
    return json.dumps(data, ensure_ascii=not json.dumps(data, ensure_ascii=False).isprintable())
