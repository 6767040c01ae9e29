"""`Run`, a function compiled for a test, with its value checks and variants."""
