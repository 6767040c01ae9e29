"""What can be audited: a config, a function, a profiler trace or a table of shapes."""
