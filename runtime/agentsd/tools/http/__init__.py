"""Tools that call a REST API."""
