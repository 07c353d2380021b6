"""The `triggers` and `processes` sections."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Literal, Self
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import Field, field_validator, model_validator

from agentsd.config.schema.section import Name, Section, fault
from agentsd.config.variables import Setting
from agentsd.util.text import did_you_mean

TOPIC = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:-]{0,99}")
_KEYS = {
    "cron": ("cron_expression", "timezone"),
    "webhook": ("secret", "auth"),
    "file_watch": ("path", "patterns"),
    "event": ("topic", "event", "agent"),
}
_SHORTHANDS = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}
_PEOPLE_ONLY = ("trusted", "notify", "notify_format", "secret", "auth", "conversation", "agent")


class TriggerConfig(Section):
    """Something that starts a turn of the agent: a schedule, a webhook, a changed file or an event."""

    type: Literal["cron", "webhook", "file_watch", "event"]
    """What wakes the agent."""
    message: str = ""
    """What the agent is told; by default, `The trigger NAME fired.` A payload follows it, marked as data and without
    known secrets."""
    conversation: str | None = Field(None, min_length=1, max_length=200)
    """Where the turn runs. By default, `trigger:NAME`."""
    trusted: bool = False
    """Its turns may change the agent's configuration."""
    notify: str | None = None
    """A URL to which each reply is posted, as JSON with `text`, `agent`, `trigger`, `conversation` and `commit`."""
    notify_format: Literal["slack", "raw"] | None = None
    """`slack` escapes the reply as Slack asks, and `raw` not at all. By default, mentions in it notify nobody."""

    cron_expression: str | None = Field(None, max_length=500)
    """The schedule, in cron syntax: five fields, or six with seconds first."""
    timezone: str | None = None
    """The schedule's time zone, such as Europe/Berlin. By default, UTC."""
    secret: str | None = Field(None, min_length=1)
    """What a webhook's sender proves that it has. Write it as `${VAR}`. Without it the operator's token is needed."""
    auth: Literal["github", "standard", "bearer"] | None = None
    """The only proof to accept. By default, any of the three."""
    path: str | None = Field(None, min_length=1, max_length=1000)
    """The file or folder to watch."""
    patterns: list[str] = Field(default_factory=list, max_length=100)
    """File names to report, such as `*.csv`. By default, all."""
    topic: str | None = None
    """A topic that is published at POST /api/events/TOPIC."""
    event: str | None = None
    """A kind of journal event, such as `rollback`."""
    agent: str | None = None
    """Whose journal events: a name, or `*`. By default, its own."""

    def connection_settings(self, *path: str) -> Iterator[Setting]:
        """Every value in which `${VAR}` is expanded."""
        yield Setting((*path, "secret"), self.secret or "", credential=True)
        yield Setting((*path, "notify"), self.notify or "")

    @field_validator("cron_expression")
    @classmethod
    def _comes_round(cls, value: str | None) -> str | None:
        if value is None:
            return None
        try:
            fires = next(CronSim(_SHORTHANDS.get(value, value), datetime.now(UTC)), None)
        except CronSimError as error:
            raise fault(f"{str(error).lower()}; the fields are minute, hour, day, month and weekday") from None
        if fires is None:
            raise fault("that time never comes")
        return value

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, value: str | None) -> str | None:
        try:
            ZoneInfo("UTC" if value is None else value)
        except (KeyError, ValueError, OSError):
            zones = {zone.lower(): zone for zone in available_timezones()}
            hint = did_you_mean(value or "", zones.values()) or ", such as Europe/Berlin"
            raise fault(f"must be the name of a time zone{hint}") from None
        return value

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        for kind, keys in _KEYS.items():
            for key in keys:
                if kind != self.type and getattr(self, key):
                    raise fault(f"{key} is for a {kind} trigger, and this is a {self.type} trigger", key)
        needed = {"cron": "cron_expression", "file_watch": "path", "webhook": self.auth and "secret"}.get(self.type)
        if needed and getattr(self, needed) is None:
            raise fault(f"this {self.type} trigger needs {needed}")
        if self.type == "event":
            self._check_event()
        if self.conversation and (self.conversation.startswith("chat:") or not self.conversation.isprintable()):
            raise fault("conversation must be printable, and can't begin with 'chat:'", "conversation")
        if not (self.path or "").isprintable():
            raise fault("path must be printable", "path")
        if self.notify is not None and not self.notify.startswith(("http://", "https://", "${")):
            raise fault("notify must begin with http:// or https://", "notify")
        return self

    def _check_event(self) -> None:
        if (self.topic is None) == (self.event is None):
            raise fault("an event trigger needs either topic or event")
        if self.topic is not None and not TOPIC.fullmatch(self.topic):
            raise fault("a topic is 1 to 100 letters, digits, '_', '.', ':' or '-'", "topic")
        if self.topic and self.agent:
            raise fault("agent goes with event, not with topic", "agent")
        from agentsd.telemetry.events import KINDS  # It brings logging, which most commands do without.

        if self.event is not None and self.event not in KINDS:
            hint = did_you_mean(self.event, KINDS) or f"; the kinds are {', '.join(KINDS)}"
            raise fault(f"event is no kind of journal event{hint}", "event")

    @property
    def schedule(self) -> str:
        """The cron expression, with a shorthand such as `@daily` written out."""
        return _SHORTHANDS.get(self.cron_expression or "", self.cron_expression or "")

    def person_only_reason(self) -> str | None:
        """Why only a person may write this trigger, or None if an agent may too."""
        if key := next((key for key in _PEOPLE_ONLY if getattr(self, key)), None):
            return f"only a person can set {key}"
        return (
            "an agent's cron has five fields, to fire at most once a minute" if len(self.schedule.split()) > 5 else None
        )


class ChildConfig(Section):
    """A child agent. It is strict, and shares its parent's model and budget, but none of its tools or secrets."""

    instructions: str = Field(min_length=1)
    """The child's system prompt."""
    triggers: dict[Name, TriggerConfig] = Field(default_factory=dict)
    """The child's own triggers, by name."""
