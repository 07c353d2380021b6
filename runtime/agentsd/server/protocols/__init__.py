"""The protocols that clients speak under `/v1`. Each only translates requests into turns, and events into its own."""
