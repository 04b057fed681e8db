"""What the recommendation backbones share."""
