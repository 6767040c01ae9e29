"""Describe how each kind of check differs from its baseline."""
