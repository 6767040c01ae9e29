"""Time functions on a GPU. `methods`, `samples`, `verdicts` and `paired` import no torch."""
