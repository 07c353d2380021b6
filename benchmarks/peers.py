"""The peers, each in an environment of its own that is installed on first use. `peers.py NAME` installs one ahead."""

import os
import subprocess
import sys
from pathlib import Path

# This litellm is the newest that this google-adk supports.
PEERS = {
    "promptise": ["promptise==1.10.1"],
    "adk": ["google-adk==2.17.1", "litellm==1.106.2"],
    "langgraph": ["langgraph-cli[inmem]==0.4.40", "langgraph-api==0.16.7", "langgraph==1.3.6"],
    # The graph's model calls are most of a turn, so their packages are those of `constraints.txt`.
    "saver": [
        *("langgraph-checkpoint-sqlite==3.2.0", "langgraph==1.3.6", "langgraph-checkpoint==4.4.2"),
        *("langchain-core==1.9.6", "langchain-openai==1.8.11", "openai==3.76.1"),
    ],
}
HOME = Path.home() / ".cache" / "agentsd-bench"


def installed(name):
    """The peer's Python. pip compiles the bytecode, so no measure pays for that."""
    python, stamp, wanted = HOME / name / "bin" / "python", HOME / name / ".installed", " ".join(PEERS[name])
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing {wanted} into {HOME / name}", file=sys.stderr, flush=True)
        subprocess.run([sys.executable, "-m", "venv", HOME / name], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PEERS[name]], check=True)
        stamp.write_text(wanted)
    return python


def environment(bench):
    """Next to none of the shell's variables, and an empty home, which holds no consent to telemetry."""
    home = bench.directory.with_name("home")
    home.mkdir(exist_ok=True)
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "OPENAI_BASE_URL": bench.model_url,
        "OPENAI_API_KEY": "none",
        "DO_NOT_TRACK": "1",
        "OTEL_SDK_DISABLED": "true",
        "LANGGRAPH_CLI_NO_ANALYTICS": "1",
        "LANGGRAPH_NO_VERSION_CHECK": "true",
        "LANGSMITH_TRACING": "false",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        # With this, promptise's `ChatOpenAI` takes the Responses API, and so does `drive_agentsd.py`.
        **({"LC_OUTPUT_VERSION": "responses/v1"} if bench.wire_format == "responses" else {}),
    }


if __name__ == "__main__":
    for peer in sys.argv[1:] or PEERS:
        installed(peer)
