"""Evidence before customers: two revisions compared on cases, the gate that asks for it, and `improve`."""
