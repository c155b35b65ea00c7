# Writes survey.json. From the top folder:
#   python -m tests.reference.test_against_r_survey | Rscript tests/reference/survey.R
library(survey)
rows <- read.csv(file("stdin"))
figures <- function(found) list(value = as.vector(coef(found)), se = as.vector(SE(found)))

of_design <- function(design) {
  by <- svyby(~score, ~sex, design, svymean, covmat = TRUE)
  logistic <- svyglm(passed ~ sex + reading, design, family = quasibinomial, epsilon = 1e-12)
  list(
    df = degf(design),
    mean = figures(svymean(~score, design)),
    by = figures(by),
    difference = figures(svycontrast(by, c(-1, 1))),
    cdf = figures(svymean(~ I(1 * (score <= 0)), design)),
    domain = figures(svymean(~score, subset(design, reading > 1.2))),
    incomplete = figures(svymean(~known, design, na.rm = TRUE)),
    quartile = figures(svyquantile(~score, design, 0.25)),
    slopes = lapply(figures(logistic), function(each) each[-1])
  )
}
nested <- svydesign(~unit, strata = ~stratum, weights = ~weight, nest = TRUE, data = rows)
designs <- list(
  elements = svydesign(~1, strata = ~stratum, fpc = ~fraction, weights = ~weight, data = rows),
  nested = svydesign(~unit, strata = ~stratum, fpc = ~schools, weights = ~weight, nest = TRUE, data = rows),
  clusters = svydesign(~school, weights = ~weight, data = rows),
  jackknife = as.svrepdesign(nested, "JKn", mse = TRUE)
)
jsonlite::write_json(lapply(designs, of_design), "tests/reference/survey.json", digits = 9, auto_unbox = TRUE)
