"""What the measures share: a scratch directory, a model in another process, and results."""

import contextlib
import http.client
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

from wire_formats import model_settings

WARM_UP = 2
TEXT = "The checkout service is returning errors in the west region, and the queue behind it keeps growing."


@dataclass(frozen=True)
class Result:
    name: str
    samples: list[float]
    target: float | None = None
    unit: str = " ms"
    more_is_better: bool = False

    @property
    def is_met(self):
        return self.median >= self.target if self.more_is_better else self.median <= self.target

    @property
    def median(self):
        return statistics.median(self.samples)

    @property
    def quartiles(self):
        return statistics.quantiles(self.samples, method="inclusive")[::2] if self.samples[1:] else self.samples * 2


@dataclass(frozen=True, kw_only=True)
class Ratio(Result):
    """agentsd's median over another's. The samples are the ratios of single rounds, and give the spread."""

    ours: float
    theirs: float

    @property
    def median(self):
        return self.ours / self.theirs


def compared(name, ours, theirs, target=None):
    rounds = [one / other for one, other in zip(ours, theirs, strict=True)]
    return Ratio(name, rounds, target, "x", ours=statistics.median(ours), theirs=statistics.median(theirs))


@dataclass(frozen=True)
class Bench:
    directory: Path
    model_url: str
    scale: float
    wire_format: str = "chat"  # in which the model is to be asked

    def speaking(self, wire_format):
        """A bench for a wire format, in a new directory."""
        directory = self.directory.parent / wire_format / self.directory.name
        subprocess.run(["git", "init", "--quiet", directory], check=True)
        return replace(self, directory=directory, wire_format=wire_format)

    def runs(self, count):
        """Run numbers, including those that `measured` drops."""
        return range(WARM_UP + max(2, round(count * self.scale)))

    async def rounds(self, count, *sides):
        """For each side, what `await side(run)` gives. The order rotates, so that noise falls on all alike."""
        samples = [[] for _ in sides]
        for run in self.runs(count):
            for place in range(len(sides)):
                which = (run + place) % len(sides)
                samples[which].append(await sides[which](run))
        return [measured(each) for each in samples]

    def last_call(self):
        """When the model's last request arrived, and the request."""
        with contextlib.closing(http.client.HTTPConnection(urlsplit(self.model_url).netloc)) as connection:
            connection.request("GET", "/")
            last = json.load(connection.getresponse())
        return last["arrived"], last["request"]

    def verify(self, since, prompt, history=None):
        """The request that the model got after `since`, with `prompt`, at least `history` messages and a question."""
        arrived, request = self.last_call()
        system, *messages = request["messages"]
        assert arrived > since, "the model was not called"
        assert ("to_responses" in request) == (self.wire_format == "responses"), "the other API was called"
        assert prompt in system["content"], system
        earlier = len(messages) - 1
        assert history is None or history <= earlier <= history * 1.4, f"{earlier} earlier messages, not {history}"
        return request

    def save(self, instructions="Be terse.", **fields):
        """Write the base file of `bot`, an open agent."""
        config = {
            "model": model_settings(self.wire_format, "instant", self.model_url),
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
