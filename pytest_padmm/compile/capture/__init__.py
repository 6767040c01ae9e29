"""Records of what Inductor decided and generated."""
