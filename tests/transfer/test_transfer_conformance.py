from sklearn.utils.estimator_checks import parametrize_with_checks

import kinlearn


@parametrize_with_checks(
    [
        kinlearn.TransferLasso(),
        kinlearn.TransferLogisticRegression(),
        kinlearn.TransferLassoCV(n_alphas=10),
        kinlearn.TransferLogisticRegressionCV(n_alphas=10),
        kinlearn.MultiTaskTransferLasso(),
        kinlearn.MultiTaskTransferLogisticRegression(),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)
