"""A benchmark for federated and differentially private learning on fab root-cause reports.

The public names are listed in `__init__.pyi` and imported on first use, so that only what trains pays for torch.
"""

import os

import lazy_loader

__version__ = "1.0.0"

# A wheel has baselines/, loading_script/ and leaderboard/ inside this folder. A checkout has them beside it.
if not os.path.isdir(os.path.join(__path__[0], "leaderboard")):
    __path__.append(os.path.dirname(__path__[0]))

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
