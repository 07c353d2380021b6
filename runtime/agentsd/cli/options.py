"""The arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

Dir = Annotated[
    Path | None, typer.Option("--dir", help="The agents directory.", show_default="AGENTSD_DIR or agents.d")
]
Url = Annotated[
    str | None,
    typer.Option("--url", metavar="URL", help="Use this daemon, with AGENTSD_TOKEN.", show_default="AGENTSD_URL"),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Agent = Annotated[str, typer.Argument(metavar="AGENT", help="The agent's name: its file's, without .yaml.")]
AnyAgent = Annotated[str | None, typer.Argument(metavar="[AGENT]", help="One agent. By default, all.")]
Conversation = Annotated[str, typer.Argument(metavar="CONVERSATION", help="The conversation's id.")]
At = Annotated[str | None, typer.Option(metavar="REV", help="The agent as of this commit.", show_default="its files")]


Env = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Which of the agents' environments applies.", show_default="AGENTSD_ENV"),
]
