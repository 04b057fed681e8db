"""Built-in plugins: debiasers."""
