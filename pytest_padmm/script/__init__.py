"""Run a user's script in a process of its own, until its step is warm."""
