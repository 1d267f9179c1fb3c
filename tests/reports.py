"""Made-up tables of reports, for the tests of training."""

import numpy as np
import pandas as pd

CUES = {
    "leak": "seal drip valve puddle",
    "drift": "gauge offset creep sensor",
    "dust": "filter speck haze lint",
}
LABELS = list(CUES)
FILLER = [
    first + second for first in ["ba", "ko", "mi", "tu", "re", "so", "ne", "li"] for second in "dgkmnprstv"
]


def reports(count=200, sites=2, seed=0, noise=0.0):
    """Two cue words among six of filler. A share `noise` of the labels is drawn anew."""
    draw = np.random.default_rng(seed)
    causes = draw.choice(LABELS, count)
    words = ([*draw.choice(CUES[cause].split(), 2), *draw.choice(FILLER, 6)] for cause in causes)
    return pd.DataFrame(
        {
            "text": [" ".join(draw.permutation(each)) for each in words],
            "label": np.where(draw.random(count) < noise, draw.choice(LABELS, count), causes),
            "site": [f"Plant {row % sites}" for row in range(count)],
        }
    )
