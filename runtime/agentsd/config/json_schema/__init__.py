"""JSON Schemas: the one that an agent's answers must fit, and the one that editors use for a base file."""
