"""What `padmm init` writes into a repository."""
