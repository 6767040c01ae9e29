"""Measure a real GPU with microbenchmarks, and fit its rates to the readings."""
