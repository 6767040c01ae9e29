"""What a run was asked for: options, the marker, targets and shipped suites."""
