"""What every widget shares: text stays text, a failure is shown, and nothing reaches the notebook's file."""

import html
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import ipywidgets as widgets
from matplotlib.figure import Figure

from memlib.lessons.plots import png
from memlib.lessons.saving import WIDGET_CLASS
from memlib.memory import MemlibError
from memlib.models.language import privately

# The classes keep MathJax from reading $...$ as a formula.
_PLAIN = 'class="tex2jax_ignore mathjax_ignore" style="white-space:pre-wrap;overflow-wrap:break-word;line-height:1.35"'


# HTML for widgets. Whatever anyone said goes through `html_text`.


def html_text(value: object) -> str:
    return f"<div {_PLAIN}>{html.escape(str(value))}</div>"


def html_box(inner: str, style: str) -> str:
    return f'<div style="{style}">{inner}</div>'


def html_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cell = 'style="text-align:left;vertical-align:top;padding:3px 8px;border-bottom:1px solid #8884;min-width:4em"'
    head = "".join(f"<th {cell}>{html_text(name)}</th>" for name in header)
    body = "".join("<tr>" + "".join(f"<td {cell}>{html_text(value)}</td>" for value in row) + "</tr>" for row in rows)
    return html_box(
        f'<table style="border-collapse:collapse;width:100%"><tr>{head}</tr>{body}</table>', "overflow-x:auto"
    )


# What every widget shares: it says what went wrong, and keeps what it shows out of the notebook's file.


type Action = Callable[[], str | None]  # it may return a line for `status`


class Panel(widgets.VBox):
    children: Sequence[widgets.Widget]

    def __init__(self, children: Sequence[widgets.Widget]) -> None:
        super().__init__(children)
        self.add_class(WIDGET_CLASS)

    def __repr__(self) -> str:
        """A widget's usual repr holds its contents, and Jupyter saves that with the notebook."""
        return f"{type(self).__name__}()"

    @cached_property
    def status(self) -> widgets.HTML:
        return widgets.HTML().add_class("memlib-status")

    def on(self, controls: Sequence[widgets.Widget], action: Action, meanwhile: str = "") -> None:
        """Attempt the action when one of these buttons is clicked, or one of these other controls changes."""
        for control in controls:
            if isinstance(control, widgets.Button):
                control.on_click(lambda _: self.attempt(action, meanwhile))
            else:
                control.observe(lambda _: self.attempt(action, meanwhile), "value")

    def attempt(self, action: Action, meanwhile: str = "") -> None:
        """Any failure is shown in `status`. One that is not the user's is raised as well, for its traceback."""
        if meanwhile:
            self.status.value = html_text(meanwhile)
        try:
            with privately():
                report = action()
        except (MemlibError, OSError) as error:
            self.status.value = html_text(error)
        except BaseException as error:
            self.status.value = html_text(f"That did not work. {type(error).__name__}: {error}")
            raise
        else:
            self.status.value = html_text(report) if report else ""


class PictureWidget(Panel):
    """Some controls, and under them a figure that follows. After bad input, the last picture stays."""

    def __init__(self, *rows: Sequence[widgets.Widget], watched: Sequence[widgets.Widget] | None = None) -> None:
        """`watched` is the controls that redraw, if not all in `rows`."""
        self.picture = widgets.Image(format="png", layout={"max_width": "100%", "width": "900px"})
        self.on([control for row in rows for control in row] if watched is None else watched, self._paint)
        boxes = [widgets.HBox(row, layout={"flex_flow": "row wrap"}) for row in rows]
        super().__init__([*boxes, self.status, self.picture])
        self.redraw()

    def draw(self) -> tuple[Figure, str]:
        """The figure for the controls' values, and a line to go with it."""
        raise NotImplementedError

    def redraw(self) -> None:
        self.attempt(self._paint)

    def _paint(self) -> str:
        figure, report = self.draw()
        self.picture.value = png(figure)
        return report
