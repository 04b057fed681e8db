"""Built-in plugins: enhancers."""
