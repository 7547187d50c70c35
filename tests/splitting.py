"""Texts with authors, and what a builder made of them."""

import numpy as np


def words(number):
    """A text that is like no other number's."""
    return " ".join(f"w{n}" for n in np.random.default_rng(number).integers(0, 5000, 6))


def by_author(count, authors, seed=0):
    """Rows whose ids are their positions. Every author has some, and a few have many."""
    rng = np.random.default_rng(seed)
    weights = rng.lognormal(0, 0.7, authors)
    owners = [*range(authors), *rng.choice(authors, count - authors, p=weights / weights.sum())]
    labels = rng.choice(["bad", "good"], count, p=[0.3, 0.7]).tolist()
    return [
        {"id": str(n), "text": words(n), "label": labels[n], "author": f"author {owners[n]}"}
        for n in range(count)
    ]


def ids(builder, split):
    return [each["id"] for each in builder.examples(split)]


def sides_of(builder):
    return {name: split for split in builder.info.splits for name in ids(builder, split)}


def kinds(builder):
    return sorted(each.kind for each in builder.info.problems)


def message_of(builder, kind):
    (found,) = (each.message for each in builder.info.problems if each.kind == kind)
    return found
