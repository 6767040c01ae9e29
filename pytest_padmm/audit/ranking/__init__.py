"""Rank the time that a step loses by its cause, and name the code that fixes each."""
