"""The lines between the daemon and a worker."""

import json

from agentsd.tools.python.wire import Frame, read_json


def test_all_plain_data_crosses_as_it_is():
    deep = json.loads("[" * 300 + "]" * 300)
    for body in ("half \ud800 a pair", {"é\n\u2028": [10**30, 0.1, float("inf"), None]}, deep):
        line = Frame(1, "result", body).encoded()
        assert line.count(b"\n") == 1 and read_json(line) == [1, "result", body, None]
    assert read_json('"\ud800"') == "\ud800"
