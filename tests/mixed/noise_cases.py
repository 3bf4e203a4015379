"""A trial with dropout and missed visits, and its models as one dense covariance."""

import numpy as np
import polars as pl

WEEKS = np.array([2, 4, 8, 12])
SPREADS = np.array([1.0, 1.5, 2.0, 3.0])
COVARIANCE = (0.2 + 0.8 * 0.8 ** np.abs((WEEKS[:, None] - WEEKS) / 2)) * np.outer(SPREADS, SPREADS)
MMRM = "change ~ baseline + arm * visit"


def trial(n_subjects=30, seed=0, covariance=COVARIANCE, site_spread=0.0):
    """The rows are shuffled. `visit` is the `week` as text."""
    rng, (subject, k) = np.random.default_rng(seed), np.divmod(np.arange(4 * n_subjects), 4)
    noise = rng.normal(size=(n_subjects, 4)) @ np.linalg.cholesky(covariance).T
    baseline, site, is_drug = rng.normal(20, 4, n_subjects)[subject], subject // 2 % 5, subject % 2
    change = 4 - 0.2 * baseline - 0.5 * is_drug * k + noise.ravel()
    columns = {
        "change": change + site_spread * rng.normal(size=5)[site],
        "baseline": baseline,
        "arm": np.array(["placebo", "drug"])[is_drug],
        "week": WEEKS[k],
        "visit": [f"w{each:02}" for each in WEEKS[k]],
        "subject": [f"person-{each}" for each in subject],
        "site": site,
        "weight": rng.uniform(0.5, 2, len(k)),
    }
    stays = k < rng.choice([1, 2, 3, 4], n_subjects, p=[0.05, 0.1, 0.1, 0.75])[subject]
    rows = pl.DataFrame(columns).filter(stays & (rng.random(len(k)) < 0.93))
    return rows.sample(fraction=1, shuffle=True, seed=seed)


class DenseModel:
    """`change ~ baseline + arm * week`. Its parameters are read from the fitted model's own tables."""

    formula = "change ~ baseline + arm * week"

    def __init__(self, model, rows, weights=None):
        self.kind, self.reml, self.y = model.residual[:2], model.reml, rows["change"].to_numpy()
        week, is_placebo = rows["week"].to_numpy(), (rows["arm"] == "placebo").to_numpy()
        self.X = np.column_stack([week**0, rows["baseline"], is_placebo, week, is_placebo * week])
        self.roots = np.ones(len(week)) if weights is None else np.sqrt(weights)
        self.same = {
            c: rows[c].to_numpy()[:, None] == rows[c].to_numpy() for c in ("site", "subject")
        }
        self.visits, self.gaps = np.searchsorted(WEEKS, week), np.abs(week[:, None] - week) // 2
        table, correlations = (
            model.variance_components_,
            model.correlations_["correlation"].to_numpy(),
        )
        self.groups = table.filter(pl.col("group") != "residual")["group"].to_list()
        variances, spreads = np.split(table["std_dev"].to_numpy() ** 2, [len(self.groups)])
        if self.kind == "us":
            correlations = correlations * np.sqrt(np.outer(spreads, spreads))[np.triu_indices(4, 1)]
        self.point = np.concatenate([variances, spreads, correlations])

    def noise(self, point):
        own = point[len(self.groups) :]
        if self.kind == "us":
            matrix = np.diag(own[:4]) / 2
            matrix[np.triu_indices(4, 1)] = own[4:]
            matrix = (matrix + matrix.T)[self.visits][:, self.visits]
        else:
            matrix = own[0] * own[1] ** (self.gaps if self.kind == "ar" else self.gaps > 0)
        return matrix * self.same["subject"] / np.outer(self.roots, self.roots)

    def covariance(self, point):
        return self.noise(point) + sum(
            v * self.same[g] for g, v in zip(self.groups, point, strict=False)
        )

    def solved(self, point):
        """−2 log-likelihood, the fixed effects and their covariance."""
        weighted = np.linalg.solve(V := self.covariance(point), np.column_stack([self.X, self.y]))
        covariance = np.linalg.inv(self.X.T @ weighted[:, :-1])
        coef = covariance @ self.X.T @ weighted[:, -1]
        deviance = np.linalg.slogdet(2 * np.pi * V)[1] + (self.y - self.X @ coef) @ weighted[:, -1]
        return deviance - self.reml * np.linalg.slogdet(2 * np.pi * covariance)[1], coef, covariance

    def derivatives(self):
        """The gradient and the Hessian of −2 log-likelihood."""
        steps = np.diag(lengths := 4e-5 * (np.abs(self.point) + 0.1))

        def value(step):
            return self.solved(self.point + step)[0]

        ends = np.array([[value(each), value(-each)] for each in steps])
        bends, hessian = ends.sum(axis=1) - 2 * (here := value(0)), np.zeros(steps.shape)
        for i, j in zip(*np.tril_indices(len(steps)), strict=True):
            both = value(steps[i] + steps[j]) + value(-steps[i] - steps[j]) - 2 * here
            hessian[i, j] = hessian[j, i] = (both - bends[i] - bends[j]) / 2
        return ends @ [0.5, -0.5] / lengths, hessian / np.outer(lengths, lengths)

    def kenward_roger(self, hessian):
        """Each fixed effect's adjusted error and degrees of freedom, in their paper's notation."""
        W, phi = 2 * np.linalg.inv(hessian), self.solved(self.point)[2]
        inverse = np.linalg.inv(self.covariance(self.point))
        ends = (
            [self.covariance(self.point + s * e) for s in (1, -1)] for e in 1e-6 * np.eye(len(W))
        )
        sides = np.array([(up - down) / 2e-6 @ inverse @ self.X for up, down in ends])
        P = -self.X.T @ inverse @ sides
        Q = sides.mT[:, None] @ (inverse @ sides)
        adjusted = phi + 2 * phi @ np.tensordot(W, Q - P[:, None] @ phi @ P) @ phi
        slopes = np.einsum("kii->ki", phi @ P @ phi)
        return np.sqrt(adjusted.diagonal()), 2 * phi.diagonal() ** 2 / (slopes * (W @ slopes)).sum(
            axis=0
        )
