"""What production code imports: `align` and `pinned`. They need neither pytest nor a GPU."""
