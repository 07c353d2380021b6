"""Tools from the operator's own Python, by `import:` or by `file:`."""
