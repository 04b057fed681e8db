"""What trials leave behind, and all that is computed from it. It imports no torch."""
