"""`Run`, a function compiled for a test, with its variants and the checks of every candidate."""
