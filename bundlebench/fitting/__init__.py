"""From a configured method and a view to a trained model."""
