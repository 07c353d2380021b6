"""The daemon's settings: arguments first, then `AGENTSD_*` variables, then `.env`."""

import json
import os
import posixpath
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)

from agentsd.errors import InvalidInput
from agentsd.util.text import did_you_mean

MIB = 1024 * 1024
CONSOLE_ROLES = ("viewer", "editor", "approver", "admin")
_FOLLOW_FILE = Path(".git", "agentsd", "follow.json")


def _local_env_files() -> tuple[Path, ...]:
    """The working directory's `.env`, unless that lies in a daemon's clone and so came from the remote."""
    here = Path(os.path.realpath(os.curdir))
    return () if any(os.access(each / _FOLLOW_FILE, os.F_OK) for each in (here, *here.parents)) else (Path(".env"),)


def read_env_file(file: Path, *, interpolate: bool = True) -> Mapping[str, str | None]:
    """The variables in a `.env` file, if there is one. Blocks."""
    if not file.exists():
        return {}
    from dotenv import dotenv_values  # Most directories have no such file, and commands start quicker without this.

    return dotenv_values(file, interpolate=interpolate, encoding="utf-8-sig")


def settings_among(variables: Mapping[str, str | None]) -> dict[str, str]:
    """What the `AGENTSD_*` variables say, by the setting's name. An empty one says nothing."""
    named = {key.lower(): value for key, value in variables.items() if value}
    return {name: named[key] for name in Settings.model_fields if (key := f"agentsd_{name}") in named}


def _origins(given: Any) -> tuple[str, ...]:
    """Origins as browsers send them: in lower case, without a path or the scheme's usual port."""
    found = []
    for each in given.replace(",", " ").split() if isinstance(given, str) else given:
        origin = re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", each.lower().removesuffix("/"))
        if not re.fullmatch(r"\*|[a-z][a-z+.-]*://[^/*?#@]+", origin):
            raise ValueError(f"{each[:100]!r} is no origin; write a scheme and a host, as in https://shop.example")
        found.append(origin)
    return tuple(found)


def _group_roles(given: Any) -> tuple[tuple[str, str], ...]:
    """Pairs of a group and a role, from `GROUP=ROLE,...` or from an object whose values are roles or lists of them."""
    if isinstance(given, str) and given.lstrip().startswith("{"):
        given = json.loads(given)
    if isinstance(given, str):
        given = [each.rpartition("=")[::2] for each in given.split(",") if each.strip()]
    elif isinstance(given, Mapping):
        given = [(key, role) for key, value in given.items() for role in (value if type(value) is list else [value])]
    pairs = tuple((str(group).strip(), str(role).strip()) for group, role in given)
    for group, role in pairs:
        if not group:
            raise ValueError("write GROUP=ROLE with commas between, as in support=editor,leads=approver")
        if role not in CONSOLE_ROLES:
            raise ValueError(f"{role[:100]!r} is no role; a role is one of {', '.join(CONSOLE_ROLES)}")
    return pairs


class Settings(BaseModel):
    """The settings of a daemon or a command. Each can be set by an `AGENTSD_*` variable."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, str_strip_whitespace=True, validate_default=True)
    _given: frozenset[str] = frozenset()

    dir: Path = Path("agents.d")
    """The agents directory."""
    state_dir: Path | None = None
    """Where the database and the generated token are kept. By default, under `.git/agentsd/`, or under
    `$XDG_STATE_HOME/agentsd/` or `~/.local/state/agentsd/` when following a remote."""
    host: str = "127.0.0.1"
    """The address to listen on."""
    port: int = Field(8417, ge=0, le=65535)
    """The port to listen on. 0 takes a free one."""
    token: SecretStr | None = None
    """The operator's token, which opens everything. By default, one is generated in the state directory."""
    chat_token: SecretStr | None = None
    """A token that opens only `/v1`, for customers' traffic."""
    allowed_origins: Annotated[tuple[str, ...], BeforeValidator(_origins)] = ()
    """The sites whose pages may call `/v1` and `/mcp`, with commas between, as in `https://shop.example`. `*` is
    any."""
    commit_edits: bool | None = None
    """Whether valid edits are committed to the branch. By default, if the directory is its repository's root."""
    env: str | None = None
    """Which of the agents' `environments` applies."""

    oidc_issuer: str | None = None
    """The URL of the OpenID Connect provider at which people sign in to the console. Register the console's address
    there as the redirect URI, as in `https://agents.example/`."""
    oidc_client_id: str | None = None
    """The console's client id at that provider."""
    oidc_client_secret: SecretStr | None = None
    """That client's secret."""
    oidc_roles: Annotated[tuple[tuple[str, str], ...], BeforeValidator(_group_roles)] = ()
    """The role that each group gives, as in `support=editor,leads=approver`, or as a JSON object if a name has a comma.
    A person has the roles of all her groups, and without any is refused."""
    oidc_groups_claim: str = "groups"
    """The claim that lists a person's groups, in the ID token or else in userinfo. It may be a path, as in
    `realm_access.roles`."""

    follow: SecretStr | None = None
    """A repository's URL or path, or a plain directory, to deploy from. `AGENTSD_DIR` is then the daemon's clone, and
    no `.env` in it is read."""
    branch: str = "main"
    """The branch to follow."""
    path: str = ""
    """The agents' folder in that branch. By default, its root."""
    interval: PositiveFloat = 30
    """Seconds between fetches."""
    push_branch: str = "agentsd/live"
    """The branch to which agents' changes are pushed."""
    push: bool = True
    """Whether they are pushed at all."""
    verify_signatures: Path | None = None
    """An allowed-signers file. Only commits that its keys have signed are deployed."""
    signing_key: Path | None = None
    """An SSH key with which the daemon signs its commits."""
    git_hook_secret: SecretStr | None = None
    """The secret of `POST /hooks/git`."""
    git_timeout: PositiveFloat = 120
    """Seconds for one fetch or push."""

    REMEMBERED: ClassVar = ("follow", "branch", "path", "push_branch", "push", "verify_signatures", "signing_key")
    """The settings that a daemon's clone keeps from its last run."""

    database_url: SecretStr | None = None
    """The cluster's PostgreSQL database, as a libpq URL with any of its options, such as `sslmode` or several hosts. In
    a password, write `@` as `%40` and `/` as `%2F`."""
    node_timeout: float = Field(8, ge=2)
    """Seconds of silence after which a node's work is taken over, and after which a node gives up a database that does
    not answer."""
    drain_seconds: NonNegativeFloat | None = None
    """How long after SIGTERM `/readyz` fails while requests are still taken. By default 5 in a cluster, and else 0."""

    metrics_token: SecretStr | None = None
    """A token that opens only `GET /metrics`."""
    log_format: Literal["text", "json"] = "text"
    """How the daemon writes its output. `json` also has each turn and tool call."""
    retention_days: PositiveFloat | None = None
    """Days after its last message at which a conversation is deleted. By default, it is kept for ever."""

    settle_seconds: PositiveFloat = 0.05
    """How long a file must hold still before it is loaded; six times as long if it is gone or empty. Raise it for slow
    writers."""
    rescan_seconds: PositiveFloat = 2
    """Seconds between readings of the files without a file event. With events on, that long for each 200 agents."""
    file_events: bool = True
    """Whether the system's file events are used. Without them, only the rescan finds an edit."""
    shutdown_seconds: PositiveFloat = 60
    """How long running turns get after SIGTERM."""

    max_file_bytes: PositiveInt = MIB
    """The size of a file, also after its aliases expand. It may hold 20,000 keys and values, or one for each 64 bytes
    of a higher limit."""
    max_agent_files: PositiveInt = 5000
    """The number of one agent's files, of which 50 may be YAML that it extends."""
    max_agent_bytes: PositiveInt = 32 * MIB
    """The size of all the files of one agent. It is the only limit on a `uv.lock` or a wheel."""
    max_nesting: int = Field(64, ge=4, le=200)
    """How deeply a YAML file may nest."""
    max_request_bytes: PositiveInt = 8 * MIB
    """The size of an HTTP request."""
    max_image_bytes: PositiveInt = 5 * MIB
    """The size of one image."""
    max_images: PositiveInt = 8
    """The images in one message, and the most that the model is sent."""
    max_waiting_calls: PositiveInt = 20
    """The tool calls that may wait for approval in one conversation."""
    max_bytes_in_flight: PositiveInt = 32 * MIB
    """The total size of the requests under way that are over 256 KiB each; further ones wait. Once decoded, their
    images count for a quarter, and as much again with a graph and in a cluster."""
    max_image_bytes_in_flight: PositiveInt = 64 * MIB
    """The total size of the images in memory on their way to models; further calls with images wait."""
    room_timeout: PositiveFloat = 120
    """Seconds of waiting under either of those two limits. Then a request gets 503, and a turn 429."""
    max_instructions_chars: PositiveInt = 50_000
    """The length of instructions that an agent writes."""
    max_model_calls: PositiveInt = 25
    """The model calls in one turn."""
    max_queued_turns: PositiveInt = 16
    """The turns that may wait in one conversation."""
    max_stuck_calls: PositiveInt = 64
    """The threads of one tool, and so the number of its calls that may hang."""
    max_graph_state_bytes: PositiveInt = 4 * MIB
    """A graph's state in one conversation, as JSON and without its messages, and one item of its store. A paused run
    may take 4 times as much, and one scope of the store 16 times."""
    max_tool_result_chars: PositiveInt = 50_000
    """The length of a tool's result. A longer one is cut, with a marker."""
    model_timeout: PositiveFloat = 300
    """Seconds for one model call, with its retries."""
    tool_timeout: PositiveFloat = 60
    """Seconds for one tool call."""
    import_timeout: PositiveFloat = 30
    """Seconds for loading one of an agent's Python files."""
    max_worker_memory_bytes: PositiveInt = 1024 * MIB
    """The resident memory of one worker. A worker that outgrows it is replaced."""
    install_timeout: PositiveFloat = 600
    """Seconds for installing one agent's `requirements`."""
    max_delegation_depth: PositiveInt = 3
    """How deeply delegates may ask further delegates."""
    code_timeout: PositiveFloat = 5
    """Seconds for one call of a `code` tool."""
    max_code_memory_bytes: PositiveInt = 128 * MIB
    """The memory of one call of a `code` tool."""
    max_code_output_chars: PositiveInt = 1_000_000
    """The length of a `code` tool's result, and of what it prints."""
    mcp_connect_seconds: PositiveFloat = 30
    """How long an MCP server has to connect and list its tools, and to answer a probe."""
    mcp_probe_seconds: PositiveFloat | None = None
    """Seconds between probes of an MCP server. By default 5 for a program, and 30 for a URL."""
    max_payload_chars: PositiveInt = 50_000
    """The length of a trigger's payload. A longer one is cut, with a marker."""
    max_waiting_deliveries: PositiveInt = 1000
    """The deliveries that may wait for one trigger."""
    max_event_chain: PositiveInt = 5
    """The length of a chain of triggers that set each other off."""
    check_timeout: PositiveFloat = 300
    """Seconds for one run of a check."""
    max_parallel_checks: PositiveInt = 8
    """The runs of checks that go side by side, for each candidate."""
    max_journal_entries: PositiveInt = 100_000
    """The latest entries that the journal keeps. Beyond them it keeps decisions, changes, sign-ins, exports and
    erasures, for good."""

    @model_validator(mode="before")
    @classmethod
    def _with_variables(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Lays the arguments over the variables. Importing pydantic-settings for this would slow every command."""
        return settings_among(os.environ) | given

    @field_validator("dir", "state_dir")
    @classmethod
    def _from_home(cls, path: Path | None) -> Path | None:
        """Expands a leading `~`, since no shell has seen what a `.env` file says."""
        return path.expanduser() if path and path.parts[:1] == ("~",) else path

    @field_validator("verify_signatures", "signing_key")
    @classmethod
    def _absolute(cls, path: Path | None) -> Path | None:
        return path.expanduser().absolute() if path else None

    @field_validator("branch", "push_branch")
    @classmethod
    def _names_a_branch(cls, name: str) -> str:
        if not re.fullmatch(r"\w[\w.+@=-]*(/\w[\w.+@=-]*)*", name) or re.search(r"\.\.|\.lock(/|$)|\.$", name):
            raise ValueError("must be the name of a branch")
        return name.removeprefix("refs/heads/")

    @field_validator("path")
    @classmethod
    def _stays_inside(cls, path: str) -> str:
        path = posixpath.normpath(path)
        if path.startswith("/") or {"..", ".git"} & set(path.split("/")):
            raise ValueError("must be a folder inside the repository")
        return "" if path == "." else path

    @field_validator("oidc_issuer")
    @classmethod
    def _is_encrypted(cls, url: str | None) -> str | None:
        if url and not re.fullmatch(r"(https://[^/@?#\s]+|http://(localhost|127\.0\.0\.1)(:\d+)?)(/[^?#\s]*)?", url):
            raise ValueError("must be an https:// URL, or http:// on localhost")
        return url and url.removesuffix("/.well-known/openid-configuration")

    @model_validator(mode="after")
    def _tokens_differ(self) -> Self:
        if self.token and self.token == self.chat_token:
            raise ValueError("AGENTSD_CHAT_TOKEN must differ from AGENTSD_TOKEN")
        if self.metrics_token and self.metrics_token in (self.token, self.chat_token):
            raise ValueError("AGENTSD_METRICS_TOKEN must differ from the other tokens")
        return self

    def require_whole_sign_in(self) -> None:
        """Raises `InvalidInput` if only some of the settings that company sign-in needs are there."""
        needed = ("oidc_issuer", "oidc_client_id", "oidc_client_secret", "oidc_roles")
        missing = [f"AGENTSD_{name.upper()}" for name in needed if not getattr(self, name)]
        if 0 < len(missing) < len(needed):
            raise InvalidInput(f"company sign-in also needs {' and '.join(missing)}")

    @property
    def given(self) -> frozenset[str]:
        """The settings that were loaded from a flag or an argument, which no variable overrides."""
        return self._given

    @property
    def env_files(self) -> tuple[Path, ...]:
        """The `.env` files to read, of which the later wins. One from a followed repository is never among them."""
        own = () if self.follow or self.follow_file.exists() else (self.dir / ".env",)
        return (*own, *_local_env_files())

    @property
    def agents_dir(self) -> Path:
        """The folder with the agents' files: `dir`, or `path` inside it when following a remote."""
        return self.dir / self.path if self.follow else self.dir

    @property
    def follow_file(self) -> Path:
        """The path of the file that marks `dir` as a daemon's clone, and holds its remembered settings."""
        return self.dir / _FOLLOW_FILE

    @property
    def cluster_marker(self) -> Path:
        """The path of the file that exists in a clone whose state is in a cluster's database."""
        return self.follow_file.with_name("cluster")

    def shared_database(self) -> str | None:
        """The URL of the cluster's database, if the state is there."""
        if self.database_url is None and self.cluster_marker.exists():
            raise InvalidInput(f"{self.dir} belongs to a cluster; set AGENTSD_DATABASE_URL")
        return self.database_url.get_secret_value() if self.database_url else None

    def remembered(self) -> dict[str, Any]:
        """Reads the settings that the clone keeps from its last run. Blocks."""
        try:
            return dict(json.loads(self.follow_file.read_bytes() or b"{}"))
        except (ValueError, TypeError):
            raise InvalidInput(f"{self.follow_file} is damaged; empty it, and run with --follow") from None

    @classmethod
    def load_to_run(cls, **given: Any) -> Self:
        """Loads the settings to start a daemon with. If `follow` is given, none come from the clone's last run."""
        settings = cls._read(given)
        return settings if settings.follow else cls.load(**given)

    @classmethod
    def load(cls, **given: Any) -> Self:
        """Loads settings from the arguments, variables, `.env` files and a clone's last run. None means not given."""
        settings = cls._read(given)
        if not settings.follow_file.exists():
            return settings
        card = {name: value for name, value in settings.remembered().items() if name not in settings.model_fields_set}
        completed = cls._read(given | card)
        completed._given = settings.given
        return completed

    @classmethod
    def _read(cls, given: dict[str, Any]) -> Self:
        given = {name: value for name, value in given.items() if value is not None}
        if unknown := given.keys() - cls.model_fields.keys():
            raise InvalidInput(f"unknown setting {min(unknown)!r}{did_you_mean(min(unknown), cls.model_fields)}")
        try:
            settings = cls._with_files(cls._with_files(_local_env_files(), given).env_files, given)
        except ValidationError as error:
            first = error.errors()[0]
            name = "".join(f"AGENTSD_{part}: ".upper() for part in first["loc"][:1])
            raise InvalidInput(name + first["msg"].removeprefix("Value error, ")) from None
        except UnicodeError:
            raise InvalidInput("the .env file is not UTF-8 text; save it as UTF-8") from None
        except OSError as error:
            raise InvalidInput(f"can't read {error.filename}: {error.strerror}") from None
        settings._given = frozenset(given)
        return settings

    @classmethod
    def _with_files(cls, env_files: Iterable[Path], given: dict[str, Any]) -> Self:
        in_files = {name: value for file in env_files for name, value in settings_among(read_env_file(file)).items()}
        return cls.model_validate(in_files | settings_among(os.environ) | given)
