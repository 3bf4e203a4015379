"""The table of methods, by the names that `--model` takes."""

from kinlearn.families.family import Family
from kinlearn.multitask import MultiTaskNPSVC, MultiTaskSVC, MultiTaskTwinSVC
from kinlearn.selection.lasso import Lasso
from kinlearn.selection.method import Method
from kinlearn.selection.mixed import Mixed
from kinlearn.selection.ridge import Ridge
from kinlearn.selection.svm import SVM

METHODS: dict[str, Method] = {
    "npsvm": SVM("MTNPSVM", MultiTaskNPSVC),
    "svm": SVM("RMTL", MultiTaskSVC),
    "twin": SVM("DMTSVM", MultiTaskTwinSVC),
    "ridge": Ridge(),
    "lasso": Lasso(),
    "mixed": Mixed(),
}
_AUTOMATIC = ("ridge", "npsvm")


def candidates(model: str, kernel: str, family: Family, target: str) -> list[Method]:
    """The methods that `--model` and `--kernel` ask for. Any after the first are only compared."""
    able = [name for name, method in METHODS.items() if family.name in method.families]
    names = [name for name in (_AUTOMATIC if model == "auto" else [model]) if name in able]
    if not names or (kernel != "linear" and not family.has_classes):
        steps = [f"use --model {' or '.join(able)}"] * (not names)
        steps += ["leave out --kernel"] * (kernel != "linear")
        raise ValueError(
            f"The target {target!r} is a number, and the SVMs and their kernels are for "
            f"labels: {' and '.join(steps)}, or pass --target-type label."
        )
    if kernel != "linear" and not any(METHODS[name].has_kernels for name in names):
        raise ValueError(f"--model {model} is linear: use --model npsvm with a kernel.")
    return [METHODS[name] for name in names if kernel == "linear" or METHODS[name].has_kernels]


def name_of(method: Method) -> str:
    return next(name for name, each in METHODS.items() if each.title == method.title)


def can_refresh(estimator: object) -> bool:
    return all(m.can_refresh for m in METHODS.values() if isinstance(estimator, m.estimators))
