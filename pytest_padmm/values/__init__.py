"""Check values against eager and float64, allowing for rounding."""
