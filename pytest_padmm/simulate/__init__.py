"""A GPU that is not there, for Inductor to compile for."""
