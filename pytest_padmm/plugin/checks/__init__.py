"""Compare one test's checks with its baselines, and fail or skip the test accordingly."""
