"""`EditablePart`: the one part of an agent's instructions that an overlay may replace."""

from typing import NamedTuple


class EditablePart(NamedTuple):
    """A file's text, between the instructions that stay as people wrote them."""

    file: str
    before: str
    text: str
    after: str

    def instructions_with(self, text: str) -> str:
        """The whole instructions, with `text` in this part's place."""
        return "\n\n".join(each.strip("\n") for each in (self.before, text, self.after) if each.strip())

    def without_the_rest(self, text: str) -> str:
        """A new text for this part. Models tend to repeat the other parts, which would then outlive an edit of them."""
        return text.strip().removeprefix(self.before.strip()).removesuffix(self.after.strip()).strip()
