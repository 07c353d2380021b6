"""The clients that speak each provider's API."""
