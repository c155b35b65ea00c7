"""Break each part of each variance, and other mechanisms, in a copy. Its test must then fail.

python -m tests.benchmarks.mutations
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
# ruff: noqa: E501
# The file, the code, its replacement, and words of the test's name.
MUTATIONS = """
inference/variances/by_model.py | elif self._has("by_sample"): | elif False: | sampling_of_its_covariates
inference/variances/sandwich.py | values + by_covariates(part) | values | sampling_of_its_covariates
inference/variances/by_model.py | * part.members[observations] | * 1 | error_of_a_subgroup
inference/distributions/distribution.py | None if exact else | None if True else | noise_within_its_bin
inference/variances/by_model.py | *= np.sqrt(factors) | *= np.sign(factors) | welchs
inference/variances/by_model.py | 1 / (of_rows + | 1 / (of_rows / 2 + | welchs
inference/variances/influence.py | np.maximum(self._model_variances, self._by_residuals[0]) | self._model_variances + 0 | augmented
inference/variances/influence.py | variances += self._unseen_variances() | pass | without_events
inference/variances/influence.py | usable or [ | [ | varying_between_sites
inference/variances/residuals.py | np.maximum(1 - own_shares, LEAST_SHOWN) | 1.0 | weights_and_clusters_enter
inference/distributions/correction.py | by_model.scaled(narrowing) | by_model | subgroup_as_it_is
inference/distributions/correction.py | own if found is None else found | masses | subgroup_as_it_is
inference/distributions/own_rows.py | + slopes @ x | + 0 * slopes @ x | augmented
inference/distributions/observed.py | += response.T @ | += 0 * response.T @ | keeps_to_kaplan
inference/distributions/adaptive.py | source.without_sites(whole) if whole else source | source | whole_sites_is_not_shrunk
likelihood/remainder/assembly.py | evidence.__getitem__)[-MAX_PAIRS:] | evidence.__getitem__)[:MAX_PAIRS] | among_many_covariates
likelihood/remainder/assembly.py | np.argsort(-factors | np.argsort(factors | hint_at_one
inference/variances/by_model.py | if parameters.prior_precision is not None: | if False: | prior_expects
inference/variances/by_model.py | *self._site_terms(diagonal), | | counts_their_sampling
inference/variances/by_model.py | + self._of_site_variances() | | few_whole_sites
inference/variances/by_model.py | *self._noise_terms(diagonal) | zero | youdens_cut_off
inference/variances/sandwich.py | if by_cluster is None else | if True else | cluster_corrections
inference/variances/influence.py | None] + self.slack | None] | bounds_of_a_difference
inference/parameters/hypotheses.py | + likelihood.prior_variance(directions) | | sites_variance
inference/parameters/hypotheses.py | if not factor > test.correction: | if True: | a_coin
inference/distributions/adaptive.py | max(by_rows.sum() / by_model.sum(), 1) | 1 | teach_the_remainder
inference/parameters/coefficients.py | (clusters - size) / ((clusters - 1) * size) | 1 / size | hotellings
inference/parameters/wald.py | size < clusters: | False: | cluster_corrections
inference/estimates/markers.py | return 1 + len | return 1 + 0 * len | combination_of_noise
inference/estimates/effects.py | scale(np.sqrt(factor)) | scale(1.0) | sd_ratio_holds
density/relative.py | relative = by_bin @ | relative = 0 * by_bin @ | error_of_the_ratio
density/relative.py | relative += by_point @ | relative += 0 * by_point @ | error_of_the_pooled
density/relative.py | if self.smooth.spikes: | if False: | beside_a_spike
density/counts.py | size**2 * influence | size**2 / 2 * influence | censored_band
density/counts.py | None if fit.exchangeable else | None if True else | clustered_band
density/smoothing.py | return factor * self._sampling | return self._sampling | clustered_band
density/smoothing.py | + response.T * curvature.precision @ response | | allows_for_smoothing
density/smoothing.py | total = (1 - mass) / | total = 0 * (1 - mass) / | beside_a_spike
density/smoothing.py | SHARED_BIAS = 3.0 | SHARED_BIAS = 0.0 | candidates_share
likelihood/remainder/assembly.py | EXPECTED_ODDS * has_factor * | 0 * | own_slope_enters
likelihood/remainder/assembly.py | if is_unproven[j] else room | if False else room | that_they_hint_at
likelihood/remainder/screening.py | part.functions] / design_effect | part.functions] | no_more_evidence
likelihood/table/penalty.py | .clip(prior.floor, ceiling) | .clip(0, ceiling) | below_its_floor
likelihood/table/surrogate.py | gradient + own.gradient | gradient | a_surrogate
inference/estimates/rows.py | and (problem.sites_of(rows) >= 0).all() | | sites_in_general
inference/estimates/rows.py | (y == y.clip(*self.limits)) | (y <= self.limits[1]) | below_its_rows_detection
inference/estimates/effects.py | max(lows) | min(lows) | higher_detection_limit
inference/distributions/marginal.py | .scale(to_level) | | error_of_that_level
inference/distributions/thinning.py | shares = balancing_weights(x[:, middle], counts, np.zeros(len(x))) | shares = counts / counts.sum() | a_thinned_average
inference/variances/sandwich.py | / shown[part] | | rows_with_leverage
likelihood/problem/sampling.py | (1 - self.fraction) * self.drawn / | self.drawn / | stratified_mean_by_hand
likelihood/problem/sampling.py | centring = -strata.factors | centring = 0 * strata.factors | stratified_mean_by_hand
likelihood/problem/sampling.py | totals, self.replicates.scale | totals, 1.0 | balanced_replicates
likelihood/problem/sampling.py | min(float(self.strata.df(*sums)), self.df) | self.df | units_less_the_strata
inference/variances/residuals.py | if not sampling.is_survey: | if True: | those_of_r
inference/parameters/hypotheses.py | return allowing_for_survey(fit, test) | return test | hotellings_f
data/survey.py | (stratum >= 0) & (label >= 0) | in_use | those_of_r
density/estimation.py | has_edges=own is not None and | has_edges=False and | ends_where_all_the_data
density/log_series.py | further if loss < LARGE_LOSS else fit.z | further | would_wreck_the_fit
density/estimation.py | masses.jumps()).size: | masses.jumps()).size < 0: | a_last_event
inference/parameters/hypotheses.py | robust=bool(fit.problem.sites) | robust=True | strong_effect_in_few_rows
density/support.py | _has_ceiling(counts) | False | reaches_its_ceiling
density/bins.py | in (BINWISE, PAIRWISE) | in (BINWISE,) | half_years
density/bins.py | in (BINWISE, PAIRWISE) | in (PAIRWISE,) | a_narrow_peak_is_not
density/bins.py | compress(tails, self.open_ends) | () | turns_up_beyond
inference/estimates/functionals.py | cdf._values < mass / 2 | cdf._values < 0 | last_one_at_risk
likelihood/remainder/covariates.py | _standardised(_smooth_scores(knots, ranks) | _standardised(special.ndtri(ranks) | puts_no_step
likelihood/problem/binning.py | means - deviations, means + deviations | means, means | bins_change_no_figure
likelihood/problem/binning.py | steepness**3 < MOST_CUBES | steepness**3 < np.inf | bins_change_no_figure
likelihood/optimize/solver.py | value=point.value + found.decrement / 2 | value=point.value | a_refit_among_many
results/charts.py | if is_level and pooling == "adaptive": | if False: | agrees_with_its_own_rows
results/curves.py | limits.lower[::-1].cummax() | limits.lower | band_only_falls
density/bins.py | LEAST_EDGE = 5 | LEAST_EDGE = 0 | no_corner_at
likelihood/optimize/separation.py | LEAST_SCALE = 1e-4 | LEAST_SCALE = 1e-100 | separates_a_balanced
results/charts.py | means.se > deviations | means.se > np.inf | salary_scale
inference/distributions/correction.py | NARROWING_CONFIDENCE = 0.95 | NARROWING_CONFIDENCE = 0.5 | happen_to_agree
inference/distributions/correction.py | MODEL_DF = 10 | MODEL_DF = 1000 | Gun
density/smoothing.py | PILE_LEVEL = 0.01 | PILE_LEVEL = 0.0 | nothing_beyond_its
density/smoothing.py | EVEN_STEPS = 5 | EVEN_STEPS = 500 | infants_have_decimals
likelihood/remainder/assembly.py | [*products, *self._level_curves(products)] | products | one_level_alone
results/charts.py | if not request.others: | if True: | binned_rows_follow
results/charts.py | if rows.freq is None else rows.freq | if True else rows.freq | frequencies_as_repeated
results/charts.py | + breaks.searchsorted(x) | + 0 | lies_in_a_void
results/charts.py | LEAST_DOT_ROWS = 10 | LEAST_DOT_ROWS = 1 | one_dot_and_outlines
results/chart_grid.py | WIDEST_VOID = 0.2 | WIDEST_VOID = 0.9 | lies_in_a_void
results/chart_grid.py | freq), 0)] | freq), 0.01)] | rare_last_setting
inference/distributions/positivity.py | (surprises > SURPRISES[0]) | (surprises > np.inf) | only_others_have
inference/distributions/adaptive.py | BENT = 5.0 | BENT = 500.0 | a_plain_hump
inference/estimates/functionals.py | @ masses < EDGE | @ masses < 0 | no_failures_differ
likelihood/optimize/separation.py | < VANISHED * likelihood | < 1e-12 * likelihood | separated_level_beside
results/summary.py | WITHHELD_GAP = 0.9 | WITHHELD_GAP = 1.9 | all_extrapolation
"""


def is_noticed(file, code, replacement, test):
    with tempfile.TemporaryDirectory() as folder:
        for part in ("semiproj", "tests"):
            shutil.copytree(ROOT / part, Path(folder, part))
        path = Path(folder, "semiproj", file)
        source = path.read_text()
        assert source.count(code) == 1, f"{code!r} is in {file} {source.count(code)} times"
        path.write_text(source.replace(code, replacement))
        command = [sys.executable, "-m", "pytest", "-qx", "--ignore=tests/test_docs.py"]
        outcome = subprocess.run([*command, "-k", test], cwd=folder, capture_output=True, text=True)
    return outcome.returncode == 1 and "AssertionError" in outcome.stdout


if __name__ == "__main__":
    missed = 0
    for line in MUTATIONS.strip().splitlines():
        file, code, replacement, test = (part.strip() for part in line.split("|"))
        if test in (sys.argv[1:] or [test]):
            noticed = is_noticed(file, code, replacement, test)
            missed += not noticed
            print("noticed" if noticed else "MISSED ", file, code, flush=True)
    sys.exit(missed)
