"""Built-in plugins: recommendation."""
