"""Measuring on the device. `methods`, `samples`, `verdicts` and `paired` import no torch."""
