"""`tune`: a search for options on validation data."""
