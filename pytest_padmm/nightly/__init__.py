"""Track the gate's results over time, as an asv suite."""
