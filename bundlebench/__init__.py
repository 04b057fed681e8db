"""BundleBench: bundle recommendation and construction under one evaluator.

The public names are listed in `__init__.pyi` and imported on first use, which keeps start-up quick.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
