"""Asks the system about processes."""

import contextlib

import psutil


def is_running(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def worker_of(process):
    """The id of the process that runs an agent's Python."""
    return process.status()["worker"]["pid"]
