"""`align` and `pinned`, which production code imports. They need neither pytest nor a GPU."""
