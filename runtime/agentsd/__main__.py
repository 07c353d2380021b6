"""`python -m agentsd`."""

from agentsd.cli.main import main

main()
