"""Planning, fitting and evaluating trials."""
