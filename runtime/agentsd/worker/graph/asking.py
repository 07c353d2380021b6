"""Gives each call of a tool its own questions and answers.

LangGraph numbers a task's questions and subgraphs in the order in which they come. Where one node runs several tools,
or one is not run again, that order differs after a pause, and an answer would reach another question.
"""

import contextlib
import dataclasses
import hashlib
import itertools
from collections.abc import Iterator
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt

from agentsd.worker.graph.memo import Call

_SCRATCHPAD, _SEND, _RESUME = "__pregel_scratchpad", "__pregel_send", "__resume__"


@contextlib.contextmanager
def asking_alone(call: Call, config: RunnableConfig) -> Iterator[RunnableConfig]:
    """The config for a tool to run with. A question that the block raises gets an id by which it finds this call."""
    shared = config["configurable"]
    if _SCRATCHPAD not in shared:
        yield config
        return
    questions, as_before = itertools.count(), iter([*call.subgraphs])

    def next_subgraph() -> int:
        number = shared[_SCRATCHPAD].subgraph_counter()
        if (earlier := next(as_before, None)) is None:
            call.subgraphs.append(number)
        return number if earlier is None else earlier

    own = dataclasses.replace(
        shared[_SCRATCHPAD],
        resume=[*call.answers],
        interrupt_counter=questions.__next__,
        subgraph_counter=next_subgraph,
        get_null_resume=lambda *_: None,
    )

    def send(writes: list[tuple[str, Any]]) -> None:
        shared[_SEND]([each for each in writes if each[0] != _RESUME])

    try:
        yield {**config, "configurable": {**shared, _SCRATCHPAD: own, _SEND: send}}
    except GraphInterrupt as pause:
        if next(questions) > len(call.answers):  # It is the tool's own, and not a subgraph's.
            [interrupt] = pause.args[0]
            named = f"{interrupt.id} {call.key} {len(call.answers)}"
            interrupt.id = call.question = hashlib.sha256(named.encode()).hexdigest()[:32]
        raise


def skip(call: Call, config: RunnableConfig) -> None:
    """Moves a task's count of subgraphs past those of a call that is not made again."""
    for _ in call.subgraphs:
        config["configurable"][_SCRATCHPAD].subgraph_counter()
