"""Built-in plugins: scenarios."""
