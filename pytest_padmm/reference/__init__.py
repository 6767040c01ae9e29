"""Run a function eagerly and in float64, and hold a result against both."""
