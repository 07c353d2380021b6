"""Reads a provider's failures, and finds a request that the provider takes."""
