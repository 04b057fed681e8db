"""Pages, figures and text tables, drawn from records alone."""
