"""usage: serve.py [FOLDER]

Follows the folder of train.cpp, and answers each line "HOUR AD" with the version, a logit, and the three best ads.
"""

import sys

import embedbag
import numpy as np

if sys.argv[1:] in (["--help"], ["-h"]):
    print(__doc__)
    sys.exit()
if len(sys.argv) > 2 or sys.argv[-1].startswith("-"):
    sys.exit(__doc__)

with embedbag.follow(sys.argv[1] if len(sys.argv) > 1 else "live", interval=None) as model:
    for line in sys.stdin:
        model.catch_up()  # Without interval=None, a background thread does this.
        with model.pin() as pinned:
            row = pinned.lookup([int(word) for word in line.split()])
            best = pinned.tables["ads"].top_k(row[:, pinned.columns["ad"]], 3).ids[0]
            logit = row[0].astype(np.float64) @ pinned.tensors["dense"]
            print(pinned.sequence, pinned.version, f"{logit:.12f}", *best, flush=True)
