"""Fit the Palmer penguins, print the summary, and save two plots in the current folder."""

from semiproj import DensityRatio, datasets

res = DensityRatio.from_formula("flipper_length_mm ~ C(species)", datasets.load_penguins()).fit()
print(res.summary())

res.plot_densities(band="pointwise").figure.savefig("penguins_densities.png", dpi=90)
res.mise("Chinstrap", "cosine").plot().figure.savefig("penguins_mise.png", dpi=90)
print("\nSaved penguins_densities.png and penguins_mise.png")
