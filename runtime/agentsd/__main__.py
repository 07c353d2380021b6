"""`agentsd`, and `python -m agentsd`."""

import atexit
import gc


def main() -> None:
    # A third of a start, and most of the exit, would go to looking for garbage among what was just imported.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    from agentsd.cli.main import main as run

    run()


if __name__ == "__main__":
    main()
