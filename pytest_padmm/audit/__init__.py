"""Find the padding that Inductor gets wrong, and a plan that wins the time back."""
