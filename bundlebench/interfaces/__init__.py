"""What a plugin implements, and what it is handed. Names load on first use: most need no torch."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
