"""Records, statistics, boards and figures. Nothing here imports torch or a plugin."""
