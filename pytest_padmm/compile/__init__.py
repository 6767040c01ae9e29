"""Compiling with the real Inductor, for a real or a simulated GPU, and observing it."""
