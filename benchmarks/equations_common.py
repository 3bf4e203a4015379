"""Cases with zero inflation, a dispersion model, ordered or several labels, or the beta family.

R needs glmmTMB and ordinal. If KINLEARN_PEER_CACHE names a folder, R's results are kept there and
are not measured again.
"""

import hashlib
import io
import os
import subprocess
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from mixed_common import Result, processor_time
from scipy.special import expit

import kinlearn

KINDS = ("zero inflation", "dispersion", "beta", "ordinal", "multinomial")


class Case(NamedTuple):
    name: str
    frame: pl.DataFrame
    formula: str
    family: str
    zero: str | None = None
    dispersion: str | None = None
    link: str | None = None

    @property
    def kind(self):
        if self.family in KINDS:
            return self.family
        return "zero inflation" if self.zero else "dispersion"

    @property
    def peer(self):
        return "glmmTMB" if self.family != "ordinal" else "clmm" if "|" in self.formula else "clm"


def fit(case):
    """By Laplace's approximation, as the peers do."""
    if case.family in ("ordinal", "multinomial"):
        model = kinlearn.MixedClassifier(case.formula, case.family, link=case.link or "logit")
    else:
        others = {"zero_inflation": case.zero, "dispersion": case.dispersion, "link": case.link}
        model = kinlearn.MixedRegressor(case.formula, case.family, power="auto", **others)
    return model.set_params(quadrature=1).fit(case.frame)


def ours(case, repeats=1):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        seconds, model = processor_time(lambda: fit(case), repeats, 0.5)
    estimates, errors = model.fixed_effects_.select("estimate", "std_error").to_numpy().T
    return Result(seconds, -2 * model.log_likelihood_, estimates, errors), model


def theirs(cases):
    """A result for each case, from one session of R. Times exclude reading the data."""
    with tempfile.TemporaryDirectory() as scratch:
        kept, lines, paths = Path(os.environ.get("KINLEARN_PEER_CACHE", scratch)), [], []
        for k, case in enumerate(cases):
            text, others = case.frame.write_csv(), (case.zero or "~0", case.dispersion or "~1")
            settings = "\t".join([case.formula, case.family, *others, case.link or "logit"])
            paths.append(kept / hashlib.sha1(f"equations{settings}{text}".encode()).hexdigest())
            if not paths[-1].exists():
                (data := Path(scratch) / f"{k}.csv").write_text(text)
                lines.append(f"{settings}\t{data}\t{paths[-1]}\n")
        if lines:
            header = "formula\tfamily\tzero\tdispersion\tlink\tdata\tresult\n"
            (Path(scratch) / "jobs.tsv").write_text(header + "".join(lines))
            script = Path(__file__).with_name("equations_peers.R")
            subprocess.run(["Rscript", script, scratch], check=True)
        rows = [[np.array(line.split(), float) for line in path.open()] for path in paths]
    return [Result(seconds[0], deviance[0], *rest) for seconds, deviance, *rest in rows]


def _from_r(name, package, *labels):
    """A data set of an R package. Its text is in lower case, so that both sort it alike."""
    code = f'data({name}, package = "{package}"); write.csv({name}, row.names = FALSE)'
    text = subprocess.run(["Rscript", "-e", code], check=True, capture_output=True).stdout
    frame = pl.read_csv(io.BytesIO(text), infer_schema_length=None)
    frame = frame.with_columns(pl.format("l{}", label).alias(label) for label in labels)
    return frame.with_columns(pl.col(pl.String).str.to_lowercase().str.replace_all("-", ""))


def real_cases():
    salamanders, owls = _from_r("Salamanders", "glmmTMB"), _from_r("Owls", "glmmTMB")
    wine, soup = _from_r("wine", "ordinal", "judge"), _from_r("soup", "ordinal", "RESP", "DAY")
    sleep, cake = _from_r("sleepstudy", "lme4", "Subject"), _from_r("cake", "lme4", "replicate")
    petrol = _from_r("petrol", "MASS").with_columns(pl.col("Y") / 100)
    verbal, housing = _from_r("VerbAgg", "lme4", "id"), _from_r("housing", "MASS")
    housing = housing[np.repeat(np.arange(len(housing)), housing["Freq"])]
    counts, nb = "count ~ spp + mined + (1 | site)", "negative-binomial"
    calls = "SiblingNegotiation ~ FoodTreatment * SexParent + offset(log(BroodSize)) + (1 | Nest)"
    rating, sureness = "rating ~ temp + contact", "SURENESS ~ PROD + DAY"
    answers = "resp ~ Anger + Gender + btype + situ + (1 | item)"
    return [
        Case("Salamanders, Poisson", salamanders, counts, "poisson", "~ mined"),
        Case("Salamanders, zeros by species", salamanders, counts, nb, "~ spp + mined"),
        Case("Salamanders, zeros and size", salamanders, counts, nb, "~ mined", "~ DOY"),
        Case("Salamanders, size", salamanders, counts, nb, None, "~ DOY + mined"),
        Case("Owls, Poisson", owls, calls, "poisson", "~ 1"),
        Case("Owls, zeros by nest", owls, calls, nb, "~ FoodTreatment + (1 | Nest)"),
        Case("sleepstudy", sleep, "Reaction ~ Days + (Days | Subject)", "gaussian", None, "~ Days"),
        Case("cake", cake, "angle ~ recipe + temp + (1 | recipe:replicate)", "gamma", None, "~ temp"),
        Case("petrol", petrol, "Y ~ EP + (1 | No)", "beta"),
        Case("petrol, precision", petrol, "Y ~ EP + V10", "beta", None, "~ EP"),
        Case("wine", wine, rating, "ordinal"),
        Case("wine, judges", wine, f"{rating} + (1 | judge)", "ordinal"),
        Case("soup", soup, f"{sureness} + SOUPTYPE", "ordinal", link="cloglog"),
        Case("soup, tasters", soup, f"{sureness} + (1 | RESP)", "ordinal", link="probit"),
        Case("soup, tasters and products", soup, f"{sureness} + (1 | RESP/PROD)", "ordinal"),
        Case("housing", housing, "Sat ~ Infl + Type + Cont", "multinomial"),
        Case("VerbAgg, a fifth", verbal[::5], answers, "multinomial"),
    ]  # fmt: skip


def random_case(seed):
    """Each kind in turn, with its families, links and structures."""
    rng, kind, turn = np.random.default_rng(seed), KINDS[seed % len(KINDS)], seed // len(KINDS)
    n_groups = int(rng.integers(15, 50))
    g = np.repeat(np.arange(n_groups), rng.integers(5, 30, n_groups))
    n = len(g)
    x, z = rng.normal(size=n), rng.normal(size=n)
    a, h = rng.integers(3, size=n), rng.integers(12, size=n)
    structure = turn % (2 if kind == "multinomial" else 3)
    bars = ["(1 | g)", "(1 | g) + (1 | h)", "(1 + x | g)"][structure]

    def scores():
        found = rng.normal(0, 0.4) * x + rng.normal(0, 0.4, 3)[a] + rng.normal(0, 0.6, n_groups)[g]
        others = 0.0, rng.normal(0, 0.4, 12)[h], rng.normal(0, 0.4, n_groups)[g] * x
        return found + others[structure]

    score, spread, options = scores(), np.exp(0.4 * z), {}
    if kind in ("zero inflation", "dispersion"):
        family = ["negative-binomial", "gamma", "tweedie", "poisson"][turn % 4]
        family = "gaussian" if (kind, family) == ("dispersion", "poisson") else family
        mean, spread = np.exp(score + 1), spread if kind == "dispersion" else 1.0
        y = {
            "gaussian": 100 + 10 * (score + spread * rng.normal(size=n)),
            "poisson": rng.poisson(mean),
            "negative-binomial": rng.poisson(rng.gamma(2 / spread, mean * spread / 2)),
            "gamma": rng.gamma(3 / spread, mean * spread / 3),
            "tweedie": rng.gamma(rng.poisson(2 * mean**0.5 / spread), spread * mean**0.5 / 2),
        }[family]
        options = {"dispersion": "~ z"}
        if kind == "zero inflation":
            zero = z / 2 - 1 + (turn % 2) * rng.normal(0, 0.8, n_groups)[g]
            y = y * (rng.random(n) > expit(zero))
            options = {"zero": "~ z" + " + (1 | g)" * (turn % 2)}
    elif (family := kind) == "beta":
        precision = 15 * (spread if turn % 2 else 1.0)
        y = rng.beta(precision * expit(score), precision * expit(-score)).clip(1e-6, 1 - 1e-6)
        options = (
            {"dispersion": "~ z"} if turn % 2 else {"link": ["logit", "probit"][turn // 2 % 2]}
        )
    elif kind == "ordinal":
        latent = 1.5 * score + rng.logistic(size=n)
        y = np.digitize(latent, np.quantile(latent, np.linspace(0, 1, 4 + turn % 5)[1:-1]))
        options = {"link": ["logit", "probit", "cloglog"][(turn + turn // 3) % 3]}
    else:
        every = np.array([score, *(scores() for _ in range(2 + turn % 3))])
        y = np.char.add("c", (every + rng.gumbel(size=every.shape)).argmax(axis=0).astype(str))
    codes = {"a": a, "g": g, "h": h}
    labels = {name: np.char.add(name, each.astype(str)) for name, each in codes.items()}
    frame = pl.DataFrame({"y": y, "x": x, "z": z} | labels)
    return Case(f"seed {seed}", frame, f"y ~ x + a + {bars}", family, **options)
