"""The one door to the private names of torch."""
