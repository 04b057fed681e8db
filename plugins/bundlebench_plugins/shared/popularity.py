from bundlebench.interfaces import Array, View, column_counts


def popularity(view: View) -> Array:
    """Of each candidate: a bundle's training users, or an item's users. Without feedback, its bundles."""
    by_feedback = view.task == "construction" and view.user_item.nnz
    return column_counts(view.user_item if by_feedback else view.examples)
