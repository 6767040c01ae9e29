"""Find the one change that cures a failed value check, and the module where it begins."""
