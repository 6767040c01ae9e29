"""The gate's results as an asv suite. asv loads `plugin`; the rest works without asv."""
