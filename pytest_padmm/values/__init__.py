"""Value checks: references, allowances and explanations."""
