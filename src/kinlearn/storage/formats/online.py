"""The saved fields of the shared-loss learners, and of the model that `stream` makes."""

_LEARNER = (
    "norm r update C horizon radius task_weight average "
    "n_features_in_ weights_ lag_ task_rounds_ totals_"
)

_CLASSIFIER = f"{_LEARNER} fit_intercept intercept_scaling classes_ multilabel_"
_COUNTS = "n_rounds n_answers n_hits n_wrong_rounds n_wrong"

FIELDS = {
    "online.SharedLossClassifier": _CLASSIFIER,
    "online.LabelLearner": _CLASSIFIER,
    "online.SharedLossRegressor": f"{_LEARNER} fit_intercept intercept_scaling epsilon flat_",
    "online.SharedLossOneClass": f"{_LEARNER} epsilon flat_",
    "online.SharedLossCodeClassifier": (
        f"{_LEARNER} fit_intercept intercept_scaling code n_bits random_state "
        "classes_ code_ code_distance_ n_mistakes_"
    ),
    "model.stream_model.StreamModel": (
        "settings candidates metric labels feature_ids word_counts recipe bookmark n_read "
        "n_learned label_range majority repeats held_out held_keys list_tally"
    ),
    "model.stream_candidates.StreamCandidate": "norm learner calibration counts",
    "model.held_out.HeldOutScore": "counts majority spread n_read has_reread candidate calibration",
    "online.RunningCalibration": "shared own totals sharpness",
    "online.AnswerCounts": _COUNTS,
    "model.majority.Majority": f"{_COUNTS} lead",
    "model.stream_model.Bookmark": "n_rows digest opening",
    "tables.stream_recipe.StreamRecipe": (
        "label_columns label_separators text kinds centre scale bits schema notes weighs_words"
    ),
}
