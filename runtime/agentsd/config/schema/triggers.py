"""The `triggers` and `processes` sections."""

import re
from collections.abc import Iterator, Mapping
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
    "slack": ("bot_token", "app_token", "signing_secret", "base_url", "approvers"),
}
_NOT_FOR_SLACK = ("message", "conversation", "trusted", "notify", "notify_format", "slack_channel")
_SHORTHANDS = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}
_PEOPLE_ONLY = ("trusted", "notify", "notify_format", "secret", "auth", "conversation", "agent", "slack_channel")


class TriggerConfig(Section):
    """Something that starts a turn of the agent: a schedule, a webhook, a changed file, an event or Slack."""

    type: Literal["cron", "webhook", "file_watch", "event", "slack"]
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
    slack_channel: str | None = Field(None, min_length=1, max_length=200)
    """The id of a channel in which each reply begins a thread, through the agent's Slack trigger."""

    cron_expression: str | None = Field(None, max_length=500)
    """The schedule, in cron syntax: five fields, or six with seconds first."""
    timezone: str | None = None
    """The schedule's time zone, such as Europe/Berlin. By default, UTC."""
    secret: str | None = Field(None, min_length=1)
    """What a webhook's sender proves that it has. Write it as `${VAR}`. Without it the operator's token is needed."""
    auth: Literal["github", "standard", "pagerduty", "bearer"] | None = None
    """The only proof to accept. By default, any of them."""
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
    bot_token: str | None = Field(None, min_length=1)
    """The Slack app's bot token, as `${VAR}`. While it is empty, the trigger is off."""
    app_token: str | None = Field(None, min_length=1)
    """The Slack app's app-level token, for Socket Mode."""
    signing_secret: str | None = Field(None, min_length=1)
    """The Slack app's signing secret, if Slack posts its events to /hooks/AGENT/NAME instead."""
    base_url: str | None = Field(None, min_length=1)
    """Another address for Slack's API, such as https://slack-gov.com/api/."""
    approvers: list[str] = Field(default_factory=list, max_length=1000)
    """The member ids of those who may approve and reject tool calls in Slack, such as U0123ABCD."""

    def connection_settings(self, *path: str) -> Iterator[Setting]:
        """Every value in which `${VAR}` is expanded."""
        yield Setting((*path, "secret"), self.secret or "", credential=True)
        yield Setting((*path, "notify"), self.notify or "")
        for key in ("bot_token", "app_token", "signing_secret", "base_url", "slack_channel"):
            if text := getattr(self, key):
                yield Setting((*path, key), text, credential=key.endswith(("token", "secret")))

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
        if self.type == "slack":
            self._check_slack()
        if self.slack_channel and not re.fullmatch(r"[CG][A-Z0-9]+|\$\{.*", self.slack_channel):
            raise fault("slack_channel is a channel's id, such as C0123ABCD, and not its name", "slack_channel")
        if self.conversation and (self.conversation.startswith("chat:") or not self.conversation.isprintable()):
            raise fault("conversation must be printable, and can't begin with 'chat:'", "conversation")
        if not (self.path or "").isprintable():
            raise fault("path must be printable", "path")
        if self.notify is not None and not self.notify.startswith(("http://", "https://", "${")):
            raise fault("notify must begin with http:// or https://", "notify")
        return self

    def _check_slack(self) -> None:
        if key := next((key for key in _NOT_FOR_SLACK if getattr(self, key)), None):
            raise fault(f"a slack trigger takes no {key}: each thread is a chat, which is answered there", key)
        if self.bot_token is None or (self.app_token is None) == (self.signing_secret is None):
            raise fault("a slack trigger needs bot_token, and either app_token or signing_secret")
        if self.base_url and not self.base_url.startswith(("http://", "https://", "${")):
            raise fault("base_url must begin with http:// or https://", "base_url")
        if not all(re.fullmatch(r"[UW][A-Z0-9]+", each) for each in self.approvers):
            raise fault("approvers are member ids, such as U0123ABCD, and not names", "approvers")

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
        if self.type == "slack":
            return "only a person can add a slack trigger"
        if key := next((key for key in _PEOPLE_ONLY if getattr(self, key)), None):
            return f"only a person can set {key}"
        return (
            "an agent's cron has five fields, to fire at most once a minute" if len(self.schedule.split()) > 5 else None
        )


def check_slack_use(triggers: Mapping[str, TriggerConfig], *, handoff: bool = False) -> None:
    """Raises if an agent's Slack triggers do not fit its other keys."""
    count = sum(each.type == "slack" for each in triggers.values())
    if count and handoff:
        raise fault("handoff does not work with a slack trigger: a person's reply would not reach Slack", "handoff")
    if count != 1 and (name := next((name for name, each in triggers.items() if each.slack_channel), None)):
        raise fault(f"the trigger {name} has slack_channel, which needs exactly one slack trigger", "triggers")


class ChildConfig(Section):
    """A child agent. It is strict, and shares its parent's model and budget, but none of its tools or secrets."""

    instructions: str = Field(min_length=1)
    """The child's system prompt."""
    triggers: dict[Name, TriggerConfig] = Field(default_factory=dict)
    """The child's own triggers, by name."""

    @model_validator(mode="after")
    def _fits_slack(self) -> Self:
        check_slack_use(self.triggers)
        return self
