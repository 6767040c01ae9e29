"""Find a workaround for a failed value check, and the module where the error starts."""
