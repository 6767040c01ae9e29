"""The records in baselines, reports and audits. docs/reference.md describes the formats."""
