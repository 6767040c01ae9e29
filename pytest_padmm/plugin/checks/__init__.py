"""One test's checks against its baselines, which its fixtures share."""
