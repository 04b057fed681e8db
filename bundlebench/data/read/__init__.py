"""From files and frames, as people save them, to tables in their own ids."""
