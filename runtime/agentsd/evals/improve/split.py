"""Parts an agent's cases into those that the search may see and those that it is then tried on."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass

from agentsd.config.cases.case_file import Case, input_hash
from agentsd.config.overlay import digest
from agentsd.config.spec import Spec

_MOST_OPEN = 500
_SAMPLED = 101


@dataclass(frozen=True)
class Split:
    """What a search needs to know of the cases. It holds no held-out one."""

    open: list[Case]  # a sample, in an order that the seed decides
    open_count: int
    held_out_counts: dict[str, int]  # by eval
    held_out_calls: int  # for one revision
    held_out_sample: list[str]  # hashes of inputs, which stay the same while most of the cases do

    @classmethod
    def of(cls, spec: Spec, seed: int) -> "Split":
        """Reads all the cases. Blocks."""
        counts, calls, hashes = dict.fromkeys(spec.cases, 0), 0, set()
        for name in spec.cases:
            for case in held_out(spec, name):
                counts[name] += 1
                calls += case.model_calls
                hashes.add(input_hash(case.say)[8:24])
        # An input that one eval holds out is shown by no other.
        rest = (it for cases in spec.cases.values() for it in cases if input_hash(it.say)[8:24] not in hashes)
        sample = heapq.nsmallest(_MOST_OPEN, rest, key=lambda case: digest([seed, case.digest]))
        open_count = sum(cases.count for cases in spec.cases.values()) - sum(counts.values())
        return cls(sample, open_count, counts, calls, heapq.nsmallest(_SAMPLED, hashes))


def held_out(spec: Spec, name: str) -> Iterator[Case]:
    """The held-out cases of one eval."""
    share = spec.base.evals[name].holdout
    return (case for case in spec.cases[name] if case.is_held_out(share))
