"""Set up a repository for `padmm init`."""
