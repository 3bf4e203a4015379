"""The manual's pictures. Each is drawn in its page's folder, from its files and its variables."""

import tempfile

import numpy as np
import pandas as pd
from matplotlib.dates import DateFormatter, YearLocator

import kinlearn
from kinlearn.report.plots import canvas, models
from kinlearn.report.plots.canvas import BLUE, GREEN, GREY, INK, ORANGE


def wide_panels(height, columns, **options):
    figure, axes = canvas.panels(height, 1, columns, **options)
    figure.set_figwidth(8)
    return figure, axes


def legend(figure, axes):
    canvas.legend(figure, dict(zip(*axes.get_legend_handles_labels(), strict=True)))


def demo():
    with tempfile.TemporaryDirectory() as folder:
        result = kinlearn.demo(folder).fit
    comparison, gains = result.to_dict()["comparison"], result.comparison.task_gains
    rows = dict(zip(result.model.tasks, result.model.task_rows, strict=True))
    figure, (left, right) = canvas.panels(3.3, 1, 2, gridspec_kw={"wspace": 0.06})
    figure.set_figwidth(9)
    models.draw_gains(left, models.rivals(comparison))
    left.set(
        title="Gain over other models,\nwith 95% intervals",
        xlabel=f"gain in {comparison['metric']}",
    )
    models.draw_task_gains(right, np.array([rows[t] for t in gains]), np.array([*gains.values()]))
    right.set(title="Each destination's gain over\nthe best simpler model", xlabel="flights")
    return figure


def houses(page):
    """In each panel, the other columns are at that neighbourhood's means."""
    sales = pd.read_csv("2009.csv")
    columns = ["area", "basement", "built", "garage"]

    def least_squares(rows, new):
        design = np.c_[np.ones(len(rows)), rows[columns]]
        return np.c_[np.ones(len(new)), new[columns]] @ np.linalg.lstsq(design, rows["price"])[0]

    figure, panels = wide_panels(3.1, 3, sharey=True)
    for axes, name in zip(panels, ["Northridge_Heights", "Old_Town", "Clear_Creek"], strict=True):
        rows = sales[sales["neighbourhood"] == name]
        grid = pd.DataFrame(
            {"area": [800, 2800], **rows[columns[1:]].mean(), "neighbourhood": name}
        )
        shared = kinlearn.predict("houses.npz", grid)["prediction"]
        canvas.dots(axes, rows["area"], rows["price"] / 1000, s=14, color=GREY, label="a sale")
        for prices, colour, style, label in [
            (least_squares(sales, grid), INK, ":", "one model for the town"),
            (least_squares(rows, grid), ORANGE, "--", "its own sales alone"),
            (shared, BLUE, "-", "kinlearn"),
        ]:
            axes.plot(grid["area"], prices / 1000, style, color=colour, lw=2, label=label)
        axes.set(title=f"{name.replace('_', ' ')}, {len(rows)} sales", xlabel="area (square feet)")
    panels[0].set_ylabel("price ($1,000)")
    legend(figure, panels[0])
    return figure


def forecast(page):
    past, later, ahead = (
        pd.read_csv(f"{name}.csv", parse_dates=["month"]) for name in ("homes", "2014", "forecast")
    )
    past = past[past["month"] >= "2010"]
    figure, panels = canvas.panels(4.2, 2, sharex=True)
    figure.set_figwidth(8)
    for axes, city in zip(panels, ["Houston", "Paris"], strict=True):
        known, true, rows = (table[table["city"] == city] for table in (past, later, ahead))
        axes.plot(known["month"], known["sales"], color=GREY, label="history")
        axes.plot(rows["month"], rows["prediction"], color=BLUE, lw=2, label="forecast")
        ends = rows["month"], rows["lower"], rows["upper"]
        axes.fill_between(*ends, color=BLUE, alpha=0.2, lw=0, label="90% interval")
        axes.plot(true["month"], true["sales"], "o", color=INK, ms=3.5, label="what happened")
        axes.set(title=city, ylabel="homes sold")
        axes.xaxis.set(major_locator=YearLocator(), major_formatter=DateFormatter("%Y"))
    legend(figure, panels[0])
    return figure


def trial(page):
    def draw(axes, rows, shift=0.0, **look):
        months = rows["month"].cast(float).to_numpy() + shift
        margins = (rows["upper"] - rows["estimate"]).to_numpy()
        axes.errorbar(months, rows["estimate"].to_numpy(), margins, fmt="o-", capsize=3, **look)
        axes.set(xticks=[2, 4, 6, 8], xlabel="month")

    figure, (left, right) = wide_panels(3.2, 2)
    means = kinlearn.means("blues.npz", "treatment", by="month")
    draw(left, means.filter(treatment="TAU"), -0.08, color=ORANGE, label="usual care (TAU)")
    draw(left, means.filter(treatment="BtheB"), 0.08, color=BLUE, label="Beat the Blues (BtheB)")
    left.set(title="Adjusted means", ylabel="depression score")
    draw(right, kinlearn.contrasts("blues.npz", "treatment", by="month", against="TAU"), color=INK)
    right.axhline(0, color=GREY)
    right.set_title("BtheB less TAU")
    legend(figure, left)
    return figure


def rates(page):
    years = range(1985, 1989)
    figure, (axes,) = canvas.panels(3.2)
    for shift, colour, label, sources in [
        (-0.06, GREY, "the table of 1984, never refreshed", [1984] * 4),
        (0.06, BLUE, "the table as refreshed the year before", range(1984, 1988)),
    ]:
        pairs = zip(sources, years, strict=True)
        found = [kinlearn.evaluate(f"{old}.npz", f"{year}.csv").overall for old, year in pairs]
        ratio, lower, upper = np.array(
            [f.select("ratio", "lower", "upper").row(0) for f in found]
        ).T
        margins = [ratio - lower, upper - ratio]
        axes.errorbar(np.add(years, shift), ratio, margins, fmt="o", color=colour, label=label)
    axes.axhline(1, color=INK, lw=1)
    axes.set_xticks(years, map(str, years))
    axes.set_ylabel("actual over expected visits")
    legend(figure, axes)
    return figure


def sharing(page):
    figure, (axes,) = canvas.panels(3.2)
    values = [0, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97, 1]
    for svm, colour in zip(page["svms"], [BLUE, ORANGE, GREEN], strict=True):
        scores = [page["held_out_auc"](svm("id", sharing=value)) for value in values]
        axes.plot(values, scores, "o-", color=colour, ms=4, label=svm.__name__)
    axes.set_xticks([0, 0.25, 0.5, 0.75, 1], ["0\nseparate", "0.25", "0.5", "0.75", "1\npooled"])
    axes.set(xlabel="sharing", ylabel="held-out AUC")
    legend(figure, axes)
    return figure


def changes(page):
    spread, names = page["X"].to_numpy().std(axis=0), page["X"].columns
    figure, (axes,) = canvas.panels(4.6)
    for name, shift, colour, label in [
        ("lasso", 0.2, ORANGE, "a Lasso of the new flights"),
        ("new", -0.2, BLUE, "the Transfer Lasso"),
    ]:
        moves = (page[name].coef_ - page["old"].coef_) * spread
        axes.barh(np.arange(len(names)) + shift, moves, 0.4, color=colour, label=label)
    canvas.name_rows(axes, names)
    axes.axvline(0, color=INK, lw=1)
    axes.set_xlabel("change from January's model, in minutes per standard deviation")
    legend(figure, axes)
    return figure


def digits(page):
    rows = {"held-out\ndigits": page["test"]}
    for label, name in [("linear\nPCA", "linear"), ("randomized\nkernel PCA", "randomized")]:
        rows[label] = page[name].inverse_transform(page[name].transform(page["test"]))
    figure, panels = canvas.panels(2.3, 3)
    for axes, (label, images) in zip(panels, rows.items(), strict=True):
        padded = np.pad(images[:10].reshape(-1, 8, 8), [(0, 0), (0, 0), (1, 1)])
        axes.imshow(np.hstack(padded), cmap="gray_r", vmin=0, vmax=16)
        axes.set(xticks=[], yticks=[], frame_on=False)
        axes.set_ylabel(label, rotation=0, ha="right", va="center")
    return figure


def halves(page):
    result = kinlearn.relate("halves.csv", x=["left_*"], y=["right_*"], n_features=300)
    return kinlearn.plots(result)["correlations"]


def stream(page):
    result = kinlearn.stream(
        "films.csv", ["is_*"], text=["title"], columns=page["numbers"], norm=[1, 2, np.inf]
    )
    return kinlearn.plots(result)["row_error"]


PICTURES = {
    "groups": {"houses": houses},
    "series": {"forecast": forecast},
    "trial": {"trial": trial},
    "rate-table": {"rates": rates},
    "svms": {"sharing": sharing},
    "transfer-lasso": {"changes": changes},
    "pca-cca": {"digits": digits, "halves": halves},
    "shared-loss": {"stream": stream},
}
