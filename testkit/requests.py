"""A model's request log, as a data frame: three clusters of numbers, with categories and a score."""

import numpy as np
import pandas as pd

REGIONS = {"north": 0.45, "south": 0.3, "east": 0.21, "west": 0.04}


def request_log(rows, seed=0):
    """Also returns each row's cluster. The last has 6% of the rows, and is the only one with `plan` = pro."""
    rng = np.random.default_rng(seed)
    clusters = rng.choice(3, rows, p=[0.6, 0.34, 0.06])
    numbers = np.array([[20.0, 5, 100], [40, 9, 160], [30, 16, 60]])[clusters]
    frame = pd.DataFrame(rng.normal(numbers, [2, 0.7, 8]), columns=["amount", "items", "latency"])
    return frame.assign(
        region=rng.choice(list(REGIONS), rows, p=list(REGIONS.values())),
        plan=np.where(clusters == 2, "pro", rng.choice(["free", "basic"], rows)),
        new_device=rng.random(rows) < 0.1,
        score=rng.beta(2, 8, rows),
    ), clusters
