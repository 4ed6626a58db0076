"""Reproduce De Decker's tables, and Angelino's tables and first figure."""

import csv
import itertools
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from common import IMAGES, arguments, classic, psnr, small_lena, table, with_noise
from scipy import stats

from napari_flattop import UINTA, AWkNN, NLMeans, denoise, score, tune

KERNELS = ["gauss", "chi", "burr"]
SEEDS = range(10)
MISPRINTED = ("hill", 40)
# Angelino's RMSE / SSIM.
TABLE_1 = {3: "5.51 / 0.918", 10: "4.01 / 0.910", 20: "4.14 / 0.905", 30: "4.35 / 0.895"}
TABLE_1 |= {40: "4.50 / 0.889", 50: "4.64 / 0.882", 100: "5.12 / 0.832"}
TABLE_1_UINTA = "4.65 / 0.890"
TABLE_2 = {
    "UINTA": ["6.24 / 0.906", "7.50 / 0.869", "8.60 / 0.831", "9.81 / 0.787"],
    "Non-local means": ["5.20 / 0.922", "6.59 / 0.879", "7.95 / 0.833", "9.13 / 0.786"],
    "kNN": ["6.03 / 0.890", "7.02 / 0.869", "8.18 / 0.817", "9.19 / 0.787"],
}


def literal_awknn(k, update):
    schedule = {"iterations": 3 if update == "centre" else 2, "step": 0.8}
    return AWkNN(k, patch_radius=4, search_radius=10, update=update, prefilter=False, **schedule)


def literal_uinta():
    return UINTA(4, 10, samples=200, bandwidth_factor=1, step=0.4, iterations=6, prefilter=False)


def de_decker(data, printed):
    with printed.open() as file:
        cells = {(r["image"], int(r["noise_sigma"]), r["kernel"]): r for r in csv.DictReader(file)}
    rows, margins, leads, p_values, variances = [], [], [], [], []
    for name, sigma in dict.fromkeys(key[:2] for key in cells):
        clean, row, literal = classic(data, name), [name, sigma], {}
        images = [with_noise(clean, sigma, seed) for seed in SEEDS]
        for kernel in KERNELS:
            cell = cells[name, sigma, kernel]
            radius, theirs = int(cell["patch_width"]) // 2, float(cell["psnr"])
            paper = NLMeans(kernel, radius, search_radius=9, spatial_sigma=3.5, prefilter=False)
            paper = tune(with_noise(clean, sigma, 99), paper, reference=clean, noise=sigma)
            ours, literal[kernel] = (
                np.array([psnr(denoise(image, method, noise=sigma), clean) for image in images])
                for method in (NLMeans(kernel, radius), paper)
            )
            row.append(f"{theirs:.2f} / {literal[kernel].mean():.2f} / {ours.mean():.2f}")
            variances.append(literal[kernel].var(ddof=1))
            if (name, sigma) != MISPRINTED:
                margins.append([literal[kernel].mean() - theirs, ours.mean() - theirs])
        for kernel in KERNELS[1:]:
            leads.append((literal[kernel] - literal["gauss"]).mean())
            p_values.append(stats.ttest_rel(literal[kernel], literal["gauss"]).pvalue)
        rows.append(row)
    table(["Image", "Sigma", *(f"{k}: paper / literal / default" for k in KERNELS)], rows)
    summary = zip(["literal", "default"], np.mean(margins, 0), np.min(margins, 0), strict=True)
    table([f"Against the paper, {len(margins)} cells", "Mean (dB)", "Worst (dB)"], summary)
    table(
        ["Least lead of a flat top over Gauss (dB)", "Largest p", "Largest variance (dB²)"],
        [[min(leads), f"{max(p_values):.0e}", f"{max(variances):.4f}"]],
    )


def measured(clean, sigma, method):
    return score(denoise(with_noise(clean, sigma), method, noise=sigma), clean, data_range=255)


def cell(*case):
    scores = measured(*case)
    return f"{scores.rmse:.2f} / {scores.ssim:.3f}"


def angelino(data):
    lena = small_lena(data)
    dim = 100 * (lena - lena.min()) / np.ptp(lena)
    rows = [
        [f"k = {k}", theirs]
        + [
            cell(dim, 10, m)
            for m in (literal_awknn(k, "centre"), literal_awknn(k, "patch"), AWkNN(k))
        ]
        for k, theirs in TABLE_1.items()
    ]
    rows.append(
        ["UINTA", TABLE_1_UINTA, cell(dim, 10, literal_uinta()), "", cell(dim, 10, UINTA())]
    )
    table(["Table 1, RMSE / SSIM", "Paper", "Literal, centre", "Literal, patch", "Default"], rows)

    sigmas = 10, 15, 20, 25
    ours = {
        "UINTA": {"literal": literal_uinta(), "default": UINTA()},
        "Non-local means": {"literal": NLMeans("gauss", prefilter=False), "default": NLMeans()},
        "kNN": {f"literal, {update}": literal_awknn(10, update) for update in ("centre", "patch")}
        | {"default": AWkNN()}
        | {f"weighting `{w}`": AWkNN(weighting=w) for w in ("knn", "parzen")},
    }
    rows = []
    for column, methods in ours.items():
        rows.append([f"**{column}**, paper", *TABLE_2[column]])
        rows += [[name, *(cell(lena, s, m) for s in sigmas)] for name, m in methods.items()]
    table(["Table 2, RMSE / SSIM", *(f"sigma {s}" for s in sigmas)], rows)

    figure, axes = plt.subplots(figsize=(6, 4), layout="constrained")
    styles = itertools.product(enumerate((5, 10, 15)), {"centre": "o--", "patch": "s-"}.items())
    for (colour, sigma), (update, style) in styles:
        errors = [measured(dim, sigma, literal_awknn(k, update)).rmse for k in TABLE_1]
        axes.plot(
            list(TABLE_1), errors, style, c=f"C{colour}", ms=4, label=f"sigma {sigma}, {update}"
        )
    axes.plot(
        list(TABLE_1), [float(v[:4]) for v in TABLE_1.values()], "kx", label="sigma 10, paper"
    )
    axes.set(xlabel="k", ylabel="RMSE", xscale="log")
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(IMAGES / "angelino.png", dpi=110)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("tables", type=Path, help="De Decker's tables as CSV")
    options = parser.parse_args()
    angelino(options.data)
    de_decker(options.data, options.tables)
