from .fetching import PublicDataset as PublicDataset
from .layouts import read_pair_layout as read_pair_layout
from .loading import at_hand as at_hand
from .loading import load as load
from .loading import load_for_training as load_for_training
from .text import embed_texts as embed_texts
