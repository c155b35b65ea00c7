# The pinball loss of six peers on one split. Usage: Rscript peers.R TRAIN.csv TEST.csv
suppressMessages({library(quantreg); library(rms); library(mgcv); library(ranger)})
levels <- (1:19) / 20
files <- commandArgs(TRUE)
train <- read.csv(files[1])
test <- read.csv(files[2])
numbers <- grep("^x", names(train), value = TRUE)
factors <- grep("^f", names(train), value = TRUE)
for (name in factors) {
  train[[name]] <- factor(train[[name]])
  test[[name]] <- factor(test[[name]], levels(train[[name]]))
}
distinct <- sapply(numbers, function(name) length(unique(train[[name]])))
with_curves <- function(curves) c(ifelse(distinct >= 10, curves, numbers), factors)
linear <- reformulate(c(numbers, factors), "y")

ordinal <- function(formula) {
  fit <- orm(formula, train)
  values <- sort(unique(train$y))
  intercepts <- coef(fit)[seq_along(values[-1])]
  centred <- predict(fit, test, kint = 1) - intercepts[1]
  cdfs <- cbind(1 - plogis(outer(centred, intercepts, "+")), 1)
  sapply(levels, function(level) values[rowSums(cdfs < level) + 1])
}

peers <- list(
  lm = function() {
    fit <- lm(linear, train)
    outer(predict(fit, test), quantile(resid(fit), levels), "+")
  },
  rq = function() predict(rq(linear, levels, train), test),
  orm = function() ordinal(linear),
  orm_rcs = function() ordinal(reformulate(with_curves(sprintf("rcs(%s, 4)", numbers)), "y")),
  gaulss = function() {
    logged <- min(train$y) > 0
    terms <- with_curves(sprintf("s(%s, k = 8)", numbers))
    formulas <- list(reformulate(terms, if (logged) "log(y)" else "y"), reformulate(terms))
    fitted <- predict(gam(formulas, data = train, family = gaulss()), test, type = "response")
    quantiles <- fitted[, 1] + outer(1 / fitted[, 2], qnorm(levels))
    if (logged) exp(quantiles) else quantiles
  },
  ranger = function() {
    fit <- ranger(linear, train, quantreg = TRUE, min.node.size = 10, seed = 1, num.threads = 1)
    predict(fit, test, type = "quantiles", quantiles = levels)$predictions
  }
)

for (name in names(peers)) {
  quantiles <- tryCatch(suppressWarnings(peers[[name]]()), error = function(error) NULL)
  if (is.null(quantiles)) next
  errors <- test$y - quantiles
  level <- levels[col(errors)]
  cat("loss", name, mean(pmax(level * errors, (level - 1) * errors)), "\n")
}
