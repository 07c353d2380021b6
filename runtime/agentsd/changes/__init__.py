"""The one pipeline that every change goes through, and the sources that feed it."""
