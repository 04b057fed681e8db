"""Reading, numbering, splitting and auditing datasets."""

lazy from .download import PublicDataset as PublicDataset
lazy from .embedding import TextEncoder as TextEncoder
lazy from .embedding import embed_texts as embed_texts
lazy from .loading import at_hand as at_hand
lazy from .loading import load as load
lazy from .loading import load_for_training as load_for_training
lazy from .read.layouts import read_clhe_layout as read_clhe_layout
lazy from .read.layouts import read_pair_layout as read_pair_layout
lazy from .read.tables import read_table as read_table
