import warnings

from semiproj import DensityRatio, SeparationWarning

FIT_OPTIONS = ("cov_type", "cov_kwds", "penalty", "method")


def fit(data, formula="y ~ C(group)", **options):
    how = {name: options.pop(name) for name in FIT_OPTIONS if name in options}
    return DensityRatio.from_formula(formula, data, eval_env=1, **options).fit(**how)


def quietly(model, **options):
    with warnings.catch_warnings(action="ignore", category=SeparationWarning):
        return model.fit(**options)
