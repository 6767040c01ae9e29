"""The kinds of check, and the one function that judges a run."""
