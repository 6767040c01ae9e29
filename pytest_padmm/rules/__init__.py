"""Rules for what Inductor should do, stated independently of it. Nothing here imports torch."""
