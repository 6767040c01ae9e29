"""What is stored: baselines, reports, plans and audits. docs/reference.md has the formats."""
