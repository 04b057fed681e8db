"""Methods in other frameworks: data goes out, and rankings come back to be scored."""
