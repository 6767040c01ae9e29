"""Rank what a step loses, and say what wins it back."""
