"""The `users` and `tool_rules` sections."""

import ast
import re
from typing import Annotated, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from agentsd.config.schema.checks import Texts
from agentsd.config.schema.section import Section, fault

_Expression = Annotated[
    Annotated[bool, Tag("[name]")] | Annotated[str, Field(min_length=1, max_length=2000), Tag("[text]")],
    Discriminator(lambda value: "[text]" if isinstance(value, str) and value.lower() not in _YES_AND_NO else "[name]"),
]
_YES_AND_NO = ("true", "false", "yes", "no", "on", "off")
_FUNCTIONS = frozenset({"abs", "all", "any", "bool", "float", "int", "len", "max", "min", "round", "str", "sum"})


class UsersConfig(Section):
    """The agent has end users, each of whom owns their conversations."""

    required: bool = False
    """A request that names no user gets 400. Triggers need none."""
    shared: bool = False
    """Several users may speak in one conversation, such as a team's thread, if it began under this or has no owner."""
    show: Texts = Field(default_factory=list)
    """The user's attributes that the model is told with each message, as data. `id` is one."""


class ToolRule(Section):
    """What holds for each call of one tool."""

    bind: dict[str, str] = Field(default_factory=dict)
    """Arguments that the model does not see, each filled in with `user.id` or `user.ATTRIBUTE`. Without a value the
    call fails."""
    approval: _Expression = False
    """True, or a Python expression over the arguments and `user`, if a call must wait for a person. The expression runs
    in the sandbox, and an error means yes."""
    approver: Literal["operator", "user"] = "operator"
    """With `user`, the turn pauses and the customer confirms, who then sees the arguments that are not bound. A
    trigger's call still goes to an operator."""
    show: bool = False
    """A client sees the arguments that are not bound, and the result. By default it sees only the tool's name."""
    expires_after: float = Field(86_400, gt=0, le=10**9)
    """Seconds that such a call waits."""
    notify: str | None = None
    """A URL to which the reply that follows the decision is posted, as JSON with `text`, `agent`, `conversation`,
    `user`, `call`, `state`, `outcome` and `commit`. For a delegate's call, it names the conversation of the user."""

    @model_validator(mode="after")
    def _can_be_applied(self) -> Self:
        for argument, source in self.bind.items():
            if not re.fullmatch(r"user\.[\w-]+", source):
                raise fault(f"bind.{argument} must be user.id or user.ATTRIBUTE", "bind")
        if self.approver == "user" and "approval" not in self.model_fields_set:
            raise fault("approver needs approval, which says when a call waits", "approver")
        if self.notify is not None and not self.notify.startswith(("http://", "https://", "${")):
            raise fault("notify must begin with http:// or https://", "notify")
        try:
            self.names_in_approval()
        except (SyntaxError, ValueError, RecursionError) as error:
            raise fault(f"approval is no Python expression: {getattr(error, 'msg', error)}", "approval") from None
        return self

    def names_in_approval(self) -> set[str]:
        """The arguments that the expression reads."""
        if not isinstance(self.approval, str):
            return set()
        names = [node for node in ast.walk(ast.parse(self.approval.strip(), mode="eval")) if isinstance(node, ast.Name)]
        local = {node.id for node in names if isinstance(node.ctx, ast.Store)}
        return {node.id for node in names} - local - _FUNCTIONS - {"user"}
