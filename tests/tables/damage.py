"""Hypothesis's settings, and files that have come to harm."""

import re

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st


def seeded(n_examples):
    return settings(
        max_examples=n_examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


@st.composite
def damaged(draw, whole, near=(), insertions=(b"\0", b"\xff\xfe", b"9")):
    """With bytes changed, lost, added or cut off: anywhere, or just after one of the marks `near`."""
    content, rng = bytearray(whole), draw(st.randoms(use_true_random=True))
    marks = [match.start() for mark in near for match in re.finditer(re.escape(mark), whole)]
    for _ in range(draw(st.integers(1, 3))):
        is_aimed = marks and rng.random() < 0.5
        place = rng.choice(marks) + rng.randrange(40) if is_aimed else rng.randrange(len(whole))
        match draw(st.sampled_from(["flip", "replace", "lose", "add", "cut"])):
            case "flip" if place < len(content):
                content[place] ^= 1 << rng.randrange(8)
            case "replace":
                content[place : place + 1] = rng.choice(insertions)[:1]
            case "lose":
                del content[place : place + rng.randint(1, 9)]
            case "add":
                content[place:place] = rng.choice(insertions)
            case "cut":
                del content[place:]
    return bytes(content)
