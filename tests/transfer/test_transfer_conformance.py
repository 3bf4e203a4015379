from sklearn.utils.estimator_checks import parametrize_with_checks

import kinlearn


@parametrize_with_checks(
    [
        kinlearn.TransferLasso(),
        kinlearn.TransferLogisticRegression(),
        kinlearn.TransferLassoCV(n_alphas=5, cv=3),
        kinlearn.TransferLogisticRegressionCV(n_alphas=5, cv=3),
        kinlearn.MultiTaskTransferLasso(cv=2),
        kinlearn.MultiTaskTransferLogisticRegression(cv=2),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)
