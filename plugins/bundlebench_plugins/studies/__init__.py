"""Built-in plugins: studies."""
