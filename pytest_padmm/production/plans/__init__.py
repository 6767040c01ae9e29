"""Read and write plans, and make Inductor follow one."""
