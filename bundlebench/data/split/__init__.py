"""From a whole dataset to what trains, validates and tests."""
