import itertools

import numpy as np
import pyarrow as pa
import pytest
import xxhash

from kerasrec.features import text_likeness
from tests.likeness import essay, found

REVIEW = "The room was clean and the staff were kind, and we would stay at this hotel again soon"
NEWS = "北京市今天召开新闻发布会介绍明年城市轨道交通建设计划其中三条新线路将在年底前开通运营"


def sketches_of(texts):
    digests = np.array([xxhash.xxh3_64_intdigest(text.encode()) for text in texts], np.uint64)
    content = pa.array(texts, pa.large_string()), None
    return text_likeness.TextLikeness().sketch(content, None, digests)


def search(texts, labels=None):
    values = [text.encode() for text in texts]
    return found(text_likeness.TextLikeness(), sketches_of(texts), values, labels)


def edited(text, **words):
    """`at3="new"` replaces the fourth word."""
    return " ".join(words.get(f"at{n}", word) for n, word in enumerate(text.split()))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("See you at noon", "SEE YOU AT NOON"),
        ("See you at noon", "  See\tyou at\nnoon "),
        ("See you, at noon!", "See you at noon"),
        ("I don't know", "I dont know..."),
        ("an e-mail from New York", "an email from NewYork"),
        ("Thanks!", "thanks"),
        ("Die große Straße", "DIE GROSSE STRASSE"),
        ("caf\u00e9 au lait", "CAFE\u0301 AU LAIT"),
        ("I love it \u2764\ufe0f", "i love it \u2764"),
        ("今天天气很好，我们去公园。", "今天 天气 很好 我们去公园"),
        (REVIEW, REVIEW.replace("soon", "sometime")),
        (essay(0), edited(essay(0), at0="new", at17="", at39="two more")),
        (essay(0, 300), edited(essay(0, 300), **{f"at{n}": "new" for n in range(9, 300, 40)})),
        (NEWS, NEWS.replace("今天", "昨日")),
    ],
    ids=lambda text: ascii(text[:12]),
)
def test_a_copy_is_found_among_other_texts(one, other):
    assert search([essay(1), one, "", essay(2), "?!", other, "Call me"])[0] == [[1, 5]]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("The film was good", "The film was bad"),
        ("The film was good", "The film was not good"),
        ("dog bites man", "man bites dog"),
        ("It costs 1.5", "It costs 15"),
        ("It is -5 today", "It is 5 today"),
        ("See you :)", "See you :("),
        ("I know C++", "I know C"),
        (":)", "..."),
        ("เขาไม่มา", "เขาไม้มา"),
        (REVIEW, REVIEW.replace("would", "would not")),
        (f"{REVIEW} 5 stars", f"{REVIEW} 2 stars"),
        (
            "山西师范大学今年高考录取结果查询系统正式开通",
            "江西师范大学今年高考录取结果查询系统正式开通",
        ),
        (essay(0), edited(essay(0), **{f"at{n}": "new" for n in range(20, 28)})),
    ],
    ids=lambda text: ascii(text[:12]),
)
def test_a_difference_that_matters_parts_two_texts(one, other):
    assert search([one, other])[0] == []


def test_other_labels_part_only_texts_in_which_one_word_can_decide():
    texts = [REVIEW, REVIEW.replace("clean", "filthy"), "Polish", "polish"]
    texts += [REVIEW[:30], REVIEW[:30].upper(), essay(0), edited(essay(0), at5="new")]
    assert search(texts, labels=[0, 1] * 4)[0] == [[4, 5], [6, 7]]


def test_a_chain_of_small_edits_is_not_one_group():
    steps = [edited(essay(0), **{f"at{n}": f"new{n}" for n in range(m)}) for m in range(0, 40, 3)]
    groups, _ = search(steps)
    assert groups and max(map(len, groups)) == 2


@pytest.mark.parametrize("count", [10, 300])
def test_a_form_filled_in_many_ways_has_no_duplicates(count):
    forms = [edited(essay(0), at20=name) for name in essay(1, count).split()]
    groups, read = search([*forms, forms[7].upper()])
    assert groups == [[7, count]]
    assert read < 100


def test_equal_texts_are_not_read_again():
    assert search([essay(0)] * 5000) == ([[*range(5000)]], 0)


def test_many_small_forms_give_few_pairs_for_each_text():
    texts = [edited(essay(n), at20=str(m)) for n, m in itertools.product(range(20), range(30))]
    pairs = text_likeness.proposals(sketches_of(texts), np.arange(len(texts)))
    assert len(texts) / 2 < len(pairs) < 4 * len(texts)
