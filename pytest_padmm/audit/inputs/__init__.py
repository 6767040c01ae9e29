"""Read an audit's subject: a config, a function, a profiler trace or a table of shapes."""
