"""`code` tools, whose source lies in the YAML file."""
