"""The table of methods, by the names that `--model` takes.

Each imports its learner only when it tunes one, so that a fit loads no other method's solvers.
"""

from kinlearn.families.family import Family
from kinlearn.selection.lasso import Lasso
from kinlearn.selection.method import Method
from kinlearn.selection.mixed import Mixed
from kinlearn.selection.ridge import Ridge
from kinlearn.selection.svm import SVM

METHODS: dict[str, Method] = {
    method.name: method
    for method in (
        SVM("npsvm", "MTNPSVM"),
        SVM("svm", "RMTL"),
        SVM("twin", "DMTSVM"),
        Ridge(),
        Lasso(),
        Mixed(),
    )
}


def candidates(model: str, kernel: str) -> list[Method]:
    """The methods that `--model` and `--kernel` ask for. Any after the first are only compared."""
    if model != "auto":
        return [METHODS[model]]
    return [each for each in (Ridge(is_default=True), METHODS["npsvm"]) if _takes(each, kernel)]


def suited(
    methods: list[Method], model: str, kernel: str, family: Family, target: str
) -> list[Method]:
    """The methods that can fit this target. Raises if the first cannot."""
    first, has_kernel = methods[0], kernel != "linear"
    if family.name not in first.families or (has_kernel and not family.has_classes):
        able = [name for name, method in METHODS.items() if family.name in method.families]
        steps = [f"use --model {' or '.join(able)}"] * (model not in ("auto", *able))
        steps += ["leave out --kernel"] * has_kernel
        raise ValueError(
            f"The target {target!r} is a number, and the SVMs and their kernels are for "
            f"labels: {' and '.join(steps)}, or pass --target-type label."
        )
    if not _takes(first, kernel):
        raise ValueError(f"--model {first.name} is linear: use --model npsvm with a kernel.")
    return [each for each in methods if family.name in each.families]


def _takes(method: Method, kernel: str) -> bool:
    return kernel == "linear" or method.has_kernels
