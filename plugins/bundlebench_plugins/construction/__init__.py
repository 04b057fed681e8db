"""Built-in plugins: construction."""
