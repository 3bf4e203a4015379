"""A scorecard as a Python module that needs only the standard library."""

import json
from importlib.resources import files

from kinlearn.model.row_scorer import python_functions
from kinlearn.model.scorecard import Scorecard

_LINE = 4000


def python_module(card: Scorecard, notes: list[str]) -> str:
    """The model is one JSON text, so no name or level can become code. `notes` hold no user's text."""
    runtime = files("kinlearn.model").joinpath("runtime.py").read_text("utf-8")
    text = json.dumps(card._asdict(), separators=(",", ":"), allow_nan=False)
    lines = "".join(f"    {text[k : k + _LINE]!r}\n" for k in range(0, len(text), _LINE))
    opening = "".join(f"# {note}\n" for note in [*notes, "Call predict(row), with a dict."])
    body = runtime.replace("import math\n", "import json\nimport math\n", 1)
    return (
        f"{opening}{body}\n\n_MODEL = (\n{lines})\n"
        f"_TRANSFORMS, _LINK = {python_functions(card.link, card.has_zeros)}\n"
        "predict = Scorer(json.loads(_MODEL), _TRANSFORMS, _LINK).predict\n"
    )
