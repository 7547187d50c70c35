"""Chooses the examples that `validation_split` holds out."""

import numpy as np

from kerasrec.core.errors import OptionError

_MOST_BINS = 50


def held_out(digests: np.ndarray, strata: np.ndarray, share: float) -> np.ndarray:
    """Marks about `share` of each stratum, keeping identical examples on one side.

    The choice follows the examples' own hashes, so it needs no seed and is the same everywhere.
    """
    _, firsts, group_of, sizes = np.unique(
        digests, return_index=True, return_inverse=True, return_counts=True
    )
    _, stratum_of = np.unique(strata[firsts], return_inverse=True)
    totals = np.bincount(stratum_of, sizes).astype(np.int64)
    quotas = _quotas(totals, share)

    order = np.argsort(stratum_of, kind="stable")
    stratum, size = stratum_of[order], sizes[order]
    through = np.cumsum(size) - (np.cumsum(totals) - totals)[stratum]
    is_held = np.empty(len(sizes), bool)
    # A stratum's last group always stays, so that training sees every class.
    is_held[order] = (through - size / 2 <= quotas[stratum]) & (through < totals[stratum])
    if not is_held.any():
        raise OptionError(
            f"validation_split={share} holds out none of the {len(digests):,} train examples: "
            "each class keeps one, and identical examples stay together. Raise it, or add data."
        )
    return is_held[group_of]


def strata_of(labels: np.ndarray, label_counts: np.ndarray) -> np.ndarray:
    """Each example's class; with several, the rarest; with none, -1."""
    if (label_counts == 1).all():
        return labels
    rarity = np.argsort(np.argsort(np.bincount(labels), kind="stable"))
    strata = np.full(len(label_counts), -1)
    starts = np.cumsum(label_counts) - label_counts
    if len(labels):
        strata[label_counts > 0] = np.minimum.reduceat(rarity[labels], starts[label_counts > 0])
    return strata


def quantile_bins(values: np.ndarray) -> np.ndarray:
    """Strata of about equal size along the values. Equal values share one."""
    count = min(len(values) // 5 + 1, _MOST_BINS)
    edges = np.quantile(values, np.arange(1, count) / count, method="lower")
    return np.searchsorted(edges, values)


def _quotas(totals: np.ndarray, share: float) -> np.ndarray:
    """Rounds each stratum's share so that the sum is the rounded share of the whole."""
    exact = totals * share
    quotas = np.floor(exact + 1e-9).astype(np.int64)
    spare = max(max(round(exact.sum()), 1) - quotas.sum(), 0)
    remainders = np.where(quotas + 1 < totals, exact - quotas, -1)
    quotas[np.argsort(-remainders, kind="stable")[:spare]] += 1
    return quotas
