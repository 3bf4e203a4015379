"""Whether a stream's model does better than always predicting each label's majority."""

from kinlearn.model.stream_model import METRICS, StreamModel

_TITLES = {"rows": "of rows with a wrong label", "labels": "of labels wrong", "f1": "in F1"}


def stream_verdict(model: StreamModel) -> list[str]:
    """By the model's own metric. None for a model whose earlier rows the baseline did not see."""
    if model.majority is None or not model.majority.n_rounds:
        return []
    name = METRICS[model.metric]
    ours, theirs = model.states[model.norm].metrics_[name], model.majority.metrics[name]
    gain = ours - theirs if model.metric == "f1" else theirs - ours
    # Two standard errors, as if the two erred independently. Their errors agree, so this is cautious.
    count = model.majority.n_answers if model.metric == "labels" else model.majority.n_rounds
    margin = 2 * ((ours * (1 - ours) + theirs * (1 - theirs)) / count) ** 0.5
    figures = f"{ours:.2%} against {theirs:.2%} {_TITLES[model.metric]}"
    if gain > margin:
        return [f"This model beats always predicting the majority: {figures}."]
    finding = "does better than this model" if gain < -margin else "is as good as this model"
    step = f"-C {model.settings['C'] / 16:.3g}"
    advice = (
        f"Try a smaller step, {step}" if model.settings["average"] else f"Try --average, or {step}"
    )
    return [
        f"Always predicting the majority {finding}, which has {figures}.",
        f"{advice}. If that does not help, these columns may say little about the labels.",
    ]
