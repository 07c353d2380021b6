"""The errors that git operations raise."""


class GitError(Exception):
    """Git failed. The message is git's own."""


class GitBusy(GitError):
    """Someone else holds a lock or is in the middle of an operation. The message says which."""


class GitKilled(GitError):
    """A signal ended git, which may have left its lock files behind."""


class Moved(GitError):
    """The branch or a file changed after the write was planned. Nothing was written: plan again."""
