from sklearn.utils.estimator_checks import parametrize_with_checks

import kinlearn


@parametrize_with_checks(
    [
        kinlearn.SharedLossClassifier(average=True),
        kinlearn.SharedLossRegressor(average=True),
        kinlearn.SharedLossOneClass(epsilon=5.0),
        kinlearn.SharedLossCodeClassifier(average=True),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)
