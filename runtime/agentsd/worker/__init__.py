"""What runs inside a worker, and in the process that forks workers. The daemon imports none of it."""
