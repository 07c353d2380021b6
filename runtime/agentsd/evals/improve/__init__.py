"""`improve`: a search on the open cases, one try on the held-out ones, and a proposal."""
