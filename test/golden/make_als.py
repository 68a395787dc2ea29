"""Writes als.txt: half steps and losses of alternating least squares, from dense matrices in NumPy's doubles."""

import numpy as np
from arrays import Golden

ITEMS = 30
FACTORS = 5

golden = Golden("als", f"NumPy {np.__version__}")
items = golden.values("items", ITEMS, FACTORS).astype(np.float64)
lengths = [3, 0, 1, 20, 7, 30]
histories = [golden.random.permutation(ITEMS)[:length] for length in lengths]
golden.put("offsets", np.cumsum([0, *lengths]))
ids = golden.put("ids", np.concatenate(histories))
users_of_ids = np.repeat(np.arange(len(lengths)), lengths)
observed = np.zeros((len(lengths), ITEMS))
observed[users_of_ids, ids] = 1
confidence = np.zeros_like(observed)
confidence[users_of_ids, ids] = golden.put("confidences", golden.random.integers(1, 17, len(ids)) / 2)


def solve(name: str, reg: float, unobserved: float, exponent: float, with_confidences: bool) -> None:
    """Each pair has a weight for the square of its score, and one for the square of its score less 1."""
    toward_one = confidence if with_confidences else observed
    toward_zero = unobserved * (1 - observed if with_confidences else np.ones_like(observed))
    user_reg, item_reg = (reg * (observed.sum(axis) + unobserved * observed.shape[axis]) ** exponent for axis in (1, 0))
    users = np.array(
        [
            np.linalg.solve(items.T * (one + zero) @ items + own_reg * np.eye(FACTORS), one @ items)
            for one, zero, own_reg in zip(toward_one, toward_zero, user_reg, strict=True)
        ]
    )
    scores = users @ items.T
    error = (toward_one * (scores - 1) ** 2 + toward_zero * scores**2).sum()
    golden.put(f"{name}.objective", [reg, unobserved, exponent])
    golden.put(f"{name}.users", users.round(9))
    golden.put(f"{name}.loss", [round(error + user_reg @ (users**2).sum(1) + item_reg @ (items**2).sum(1), 7)])


solve("constant", 0.5, 0.25, 0, with_confidences=False)
solve("scaled", 0.01, 0.1, 1, with_confidences=False)
solve("observed_only", 0.5, 0, 0, with_confidences=False)
solve("confident", 0.1, 1, 0, with_confidences=True)
solve("confident_scaled", 0.1, 0.25, 0.5, with_confidences=True)
golden.save()
