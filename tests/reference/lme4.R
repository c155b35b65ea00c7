# Writes lme4.json from CSV copies of the designs: Rscript lme4.R FOLDER > lme4.json
library(lme4)
designs <- list(
  "lme4/Dyestuff" = "Yield ~ (1 | Batch)",
  "lme4/Dyestuff2" = "Yield ~ (1 | Batch)",
  "lme4/sleepstudy" = "Reaction ~ Days + (1 | Subject)",
  "nlme/Alfalfa" = "Yield ~ C(Variety) + C(Date) + (1 | Block) + (1 | Block:Variety)",
  "nlme/BodyWeight" = "weight ~ C(Diet) + Time + (1 | Rat)",
  "nlme/Gun" = "rounds ~ C(Method) + C(Physique) + (1 | Team)",
  "mlmRev/ScotsSec" = "attain ~ C(sex) + verbal + (1 | primary) + (1 | second)"
)
figures <- lapply(names(designs), function(source) {
  data <- read.csv(file.path(commandArgs(TRUE), paste0(basename(source), ".csv")), na.strings = "")
  if ("Block" %in% names(data)) data$Block <- factor(data$Block)
  fit <- lmer(gsub("C(", "factor(", designs[[source]], fixed = TRUE), data)
  deviations <- as.data.frame(VarCorr(fit))
  list(
    source = source, formula = designs[[source]],
    sd = as.list(setNames(deviations$sdcor, deviations$grp)),
    effect = if (grepl("C(", designs[[source]], fixed = TRUE)) coef(summary(fit))[2, 1:2] else list(),
    fitted = signif(head(unname(fitted(fit)), 200), 5)
  )
})
cat(jsonlite::toJSON(figures, auto_unbox = TRUE, digits = 6), "\n")
