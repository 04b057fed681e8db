"""Models for use: training one on all the data, saving it, and answering with it."""
