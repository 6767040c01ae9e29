"""Time other ways to pad or rewrite a matmul, to find a plan."""
