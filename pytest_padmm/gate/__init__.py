"""Records, the baseline store and verdicts. Nothing here imports torch."""
