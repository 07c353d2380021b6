"""What the measures share: a scratch directory, a model in another process, and results."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

WARM_UP = 2


@dataclass(frozen=True)
class Result:
    name: str
    samples: list[float]
    target: float | None = None
    unit: str = " ms"

    @property
    def median(self):
        return statistics.median(self.samples)

    @property
    def quartiles(self):
        return statistics.quantiles(self.samples, method="inclusive")[::2] if self.samples[1:] else self.samples * 2


@dataclass(frozen=True)
class Bench:
    directory: Path
    model_url: str
    scale: float

    def runs(self, count):
        """Run numbers, including those that `measured` drops."""
        return range(WARM_UP + max(2, round(count * self.scale)))

    def save(self, instructions="Be terse.", **fields):
        """Write the base file of `bot`, an open agent."""
        config = {
            "model": {"name": "openai:instant", "base_url": self.model_url},
            "instructions": instructions,
            "execution_mode": "open",
            "open_mode": {"allow_identity_change": True},
            **fields,
        }
        (self.directory / "bot.yaml").write_text("".join(f"{k}: {json.dumps(v)}\n" for k, v in config.items()))


def measured(samples):
    """Without the first runs, which pay for imports and connections."""
    return samples[WARM_UP:]


@contextlib.contextmanager
def timed(samples):
    """Adds the block's milliseconds to `samples`."""
    began = time.perf_counter()
    yield
    samples.append((time.perf_counter() - began) * 1000)


@contextlib.contextmanager
def bench(scale):
    """Default settings, whatever the shell's variables or a `.env` say."""
    unwanted = ("AGENTSD_", "OPENAI_", "LANGCHAIN_", "LANGSMITH_", "PYTHONDONTWRITEBYTECODE")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
    command = [sys.executable, Path(__file__).with_name("instant_model.py")]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as model,
        tempfile.TemporaryDirectory(prefix="agentsd-bench-") as scratch,
        contextlib.chdir(scratch),
        mock.patch.dict(os.environ, variables, clear=True),
    ):
        try:
            directory = Path(scratch, "agents.d")
            subprocess.run(["git", "init", "--quiet", directory], check=True)
            yield Bench(directory, model.stdout.readline().strip(), scale)
        finally:
            model.terminate()
