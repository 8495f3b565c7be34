"""A matplotlib backend whose show() saves each figure, so that the code tool can return it."""

import itertools
import os

from matplotlib import pyplot  # type: ignore[import-not-found]
from matplotlib.backends import backend_agg  # type: ignore[import-not-found]

FigureCanvas = backend_agg.FigureCanvasAgg


def show(*_args: object, **_options: object) -> None:
    paths = (f"/scratch/plot-{n}.png" for n in itertools.count(1))
    for number in pyplot.get_fignums():
        pyplot.figure(number).savefig(next(p for p in paths if not os.path.exists(p)))
    pyplot.close("all")
