"""Read a run's settings: options, the marker, targets and shipped suites."""
