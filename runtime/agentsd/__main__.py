"""`agentsd`, and `python -m agentsd`: runs the command line, and spares its process the work that nobody needs."""

import atexit
import contextlib
import gc
import os
import sys

from agentsd.util import garbage


def main() -> None:
    """Runs the `agentsd` command."""
    gc.set_threshold(garbage.THRESHOLD)
    atexit.register(gc.freeze)  # Most of the exit would go to collecting.
    gc.disable()  # What imports make stays for good, so no collection need ever look at it.
    from agentsd.cli.main import app_for, only_looks, run

    arguments = sys.argv[1:]
    if only_looks(arguments):
        os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # To find them, it reads every package's metadata.
    app = app_for(arguments)
    gc.freeze()
    gc.enable()
    try:
        run(app)
    except SystemExit as end:
        if only_looks(arguments) and isinstance(end.code, int):
            _exit_at_once(end.code)
        raise


def _exit_at_once(code: int) -> None:
    """Ends the process without taking its modules apart, unless its output can't be written. Python reports that."""
    with contextlib.suppress(OSError):
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        os._exit(code)


if __name__ == "__main__":
    main()
