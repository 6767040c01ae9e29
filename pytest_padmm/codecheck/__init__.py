"""Assert on generated code and its PTX."""
