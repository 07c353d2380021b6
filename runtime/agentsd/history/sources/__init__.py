"""Where the agents' files come from: a work tree, or a remote that is followed."""
