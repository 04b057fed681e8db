"""Built-in plugins: stacker."""
