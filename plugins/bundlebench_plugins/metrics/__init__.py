"""Built-in plugins: metrics."""
