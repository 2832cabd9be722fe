"""The widget that most lessons play with: some controls, and under them a figure that follows."""

from collections.abc import Sequence

import ipywidgets as widgets
from matplotlib.figure import Figure

from memlib.errors import MemlibError
from memlib.lessons import markup
from memlib.lessons.look import png


class PictureWidget(widgets.VBox):
    """Redraws when a control's value changes. Bad input is explained in `status`, and the last picture stays."""

    children: Sequence[widgets.Widget]

    def __init__(self, *rows: Sequence[widgets.Widget], watched: Sequence[widgets.Widget] | None = None) -> None:
        """`watched` is the controls that redraw, if not all in `rows`."""
        self.status = widgets.HTML().add_class("memlib-status")
        self.picture = widgets.Image(format="png", layout={"max_width": "100%", "width": "900px"})
        for control in [control for row in rows for control in row] if watched is None else watched:
            control.observe(lambda _: self.redraw(), "value")
        boxes = [widgets.HBox(row, layout={"flex_flow": "row wrap"}) for row in rows]
        super().__init__([*boxes, self.status, self.picture])
        self.redraw()

    def draw(self) -> tuple[Figure, str]:
        """The figure for the controls' values, and a line to go with it."""
        raise NotImplementedError

    def redraw(self) -> None:
        try:
            figure, status = self.draw()
        except MemlibError as error:
            self.status.value = markup.text(error)
        else:
            self.picture.value, self.status.value = png(figure), status and markup.text(status)
