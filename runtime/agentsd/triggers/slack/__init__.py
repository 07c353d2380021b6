"""Slack as a trigger: what arrives is stored in the inbox, and so is what is to be posted."""
