"""A benchmark for federated and differentially private learning on fab root-cause reports.

The public names are listed in `__init__.pyi` and imported on first use, so that only what trains pays for torch.
"""

import lazy_loader

__version__ = "1.0.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
