"""Pictures of recombination."""

from collections.abc import Mapping

from matplotlib.ticker import PercentFormatter

from nbsupport.photos.names import class_name
from nbsupport.recombine import Recombination, RecombinedDataset
from nbsupport.show.canvas import Figure, colour, draw, grid, panels, plain, spread


def sample_sheet(datasets: Mapping[str, RecombinedDataset], count: int = 8, epoch: int = 0) -> Figure:
    """Returns a sheet with a row per data set, with the same scenes in each."""
    shortest = min(map(len, datasets.values()))
    figure, axes = grid(len(datasets), min(count, shortest), 1.45, list(datasets))
    for row, data in enumerate(datasets.values()):
        for axis, index in zip(axes[row], spread(shortest, count), strict=True):
            sample = data.sample(index, epoch=epoch)
            draw(axis, sample.image, class_name(data.classes[sample.label]) if row == 0 else "")
    return figure


def schedule_plot(arms: Mapping[str, Recombination], epochs: int) -> Figure:
    """Returns a plot of the share of untouched photos in each epoch."""
    figure, (axis,) = panels(1, 6.5, 2.6)
    marker = "." if epochs < 20 else ""
    for number, (name, settings) in enumerate(arms.items()):
        shares = [settings.share_of_originals(epoch, epochs) for epoch in range(epochs)]
        axis.plot(range(1, epochs + 1), shares, color=colour(number), label=plain(name), marker=marker)
    axis.set(xlabel="epoch", ylabel="untouched photos", ylim=(-0.05, 1.05))
    axis.yaxis.set_major_formatter(PercentFormatter(1))
    axis.locator_params("x", integer=True)
    axis.legend(frameon=False, fontsize=9, loc="upper left", bbox_to_anchor=(1, 1))
    return figure
