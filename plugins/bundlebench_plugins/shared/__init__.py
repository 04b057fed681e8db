"""What several kinds of plugin use."""
