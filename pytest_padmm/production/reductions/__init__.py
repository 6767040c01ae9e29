"""Faster reductions over the odd rows that a padded matmul reads or writes."""
