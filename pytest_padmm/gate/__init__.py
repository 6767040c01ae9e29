"""Store baselines, and judge results against them. Nothing here imports torch."""
