"""What the construction backbones share."""
