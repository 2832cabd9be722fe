"""A still picture of one exchange, and the chat widget, for any method."""

import asyncio
from datetime import date

import ipywidgets as widgets
from matplotlib.figure import Figure

from memlib.chat import Chat, Exchange
from memlib.errors import MemlibError
from memlib.lessons import markup
from memlib.lessons.look import BLUE, GREY, INK, PALE, canvas, wrapped
from memlib.lessons.panel import Panel
from memlib.memory import spell_date

KEYSTROKE_SECONDS = 0.5
BUBBLE = "border-radius:12px;padding:7px 11px;margin:4px;max-width:85%;width:fit-content;"


def draw_exchange(exchange: Exchange, title: str) -> Figure:
    """The message and reply on the left, and on the right what was recalled."""
    size = (9, max(2.4, 1.2 + 0.62 * len(exchange.recalled)))
    figure, (talk, memory) = canvas(title, "Live", 2, size, width_ratios=(2, 3))
    talk.set_axis_off()
    talk.set_title(spell_date(exchange.now), color=GREY)
    for x, y, text, ink, paper in (
        (0.97, 0.93, exchange.message, "white", BLUE),
        (0, 0.58, exchange.reply, INK, "#EEE"),
    ):
        bubble = {"boxstyle": "round,pad=0.6", "fc": paper, "ec": "none"}
        side = "right" if x else "left"
        talk.text(
            x, y, wrapped(text, 42, 6), ha=side, ma="left", va="top", c=ink, size=9.5, bbox=bubble, parse_math=False
        )
    for row, entry in enumerate(exchange.recalled):
        memory.barh(row + 0.3, entry.score, 0.13, color=BLUE if entry in exchange.shown else PALE)
        memory.text(0.01, row + 0.18, wrapped(entry.line, 78, 2), va="bottom", size=8.5, parse_math=False)
    highest = max([1.0, *(entry.score for entry in exchange.recalled)])
    memory.set(xlim=(0, highest), ylim=(max(1, len(exchange.recalled)) - 0.5, -0.5), yticks=[])
    memory.set(title="Recalled" if exchange.recalled else "Nothing recalled", xlabel="Retrieval score")
    if not any(entry.score for entry in exchange.recalled):
        memory.set_axis_off()
    return figure


class ChatWidget(Panel):
    """The talk on the left. On the right, what the latest reply was written from."""

    def __init__(self, chat: Chat, day: date | None = None) -> None:
        self.chat, self._earlier = chat, ""
        self.day = widgets.DatePicker(value=day or date.today(), description="Date", layout={"width": "240px"})
        self.remember = widgets.Checkbox(True, description="Memory on", indent=False, layout={"width": "120px"})
        self.message = widgets.Text(placeholder="Type a message", layout={"flex": "1"})
        self.send = widgets.Button(description="Send", button_style="primary", layout={"width": "70px"})
        self.transcript = widgets.HTML().add_class("memlib-transcript")
        self.recalled = widgets.HTML(markup.text("What is recalled appears here.")).add_class("memlib-recalled")
        self.prompt = widgets.HTML().add_class("memlib-prompt")
        self.send.on_click(lambda _: self.submit())
        # Text has no public event for Enter alone: `value` also changes when the box loses focus.
        self.message.on_msg(lambda _, content, __: self._submit_soon() if content.get("event") == "submit" else None)
        controls, entry = widgets.HBox([self.day, self.remember]), widgets.HBox([self.message, self.send])
        self._show("")
        left = widgets.VBox([controls, self.transcript, entry, self.status], layout={"width": "50%"})
        right_layout = {"width": "50%", "max_height": "440px", "overflow": "auto", "padding": "0 0 0 12px"}
        right = widgets.Box([widgets.VBox([self.recalled, self.prompt])], layout=right_layout | {"display": "block"})
        super().__init__([widgets.HBox([left, right])])

    def _submit_soon(self) -> None:
        """The browser holds keystrokes back while the kernel is busy, so Enter can arrive before the last of them."""
        asyncio.get_running_loop().call_later(KEYSTROKE_SECONDS, self.submit)

    def submit(self) -> None:
        self.send.disabled = True
        try:
            self.attempt(self._exchange, "Thinking…")
        finally:
            self._show("")
            self.send.disabled = False

    def _exchange(self) -> None:
        if self.day.value is None:
            raise MemlibError("Choose a date first.")
        for exchange in self.chat.stream(self.message.value, self.day.value, remember=self.remember.value):
            self._explain(exchange)
            self._show(self._bubbles(exchange))
        self._earlier += self._bubbles(exchange)
        self.message.value = ""

    def _bubbles(self, exchange: Exchange) -> str:
        stamp = spell_date(exchange.now) + ("" if self.remember.value else ", memory off")
        return (
            markup.box(markup.text(stamp), f"text-align:center;color:{GREY};font-size:85%;margin-top:6px")
            + markup.box(markup.text(exchange.message), f"{BUBBLE}background:{BLUE};color:white;margin-left:auto")
            + markup.box(markup.text(exchange.reply or "…"), f"{BUBBLE}background:#8882")
        )

    def _show(self, latest: str) -> None:
        # A reversed column stays scrolled to its end.
        frame = "height:330px;overflow:auto;display:flex;flex-direction:column-reverse;border:1px solid #8884"
        self.transcript.value = markup.box(markup.box(self._earlier + latest, "padding:4px"), frame)

    def _explain(self, exchange: Exchange) -> None:
        rows = [
            (f"{entry.score:.2f}", entry.line + ("" if entry in exchange.shown else " (not in the prompt)"))
            for entry in exchange.recalled
        ]
        self.recalled.value = markup.table(["Score", "Recalled"], rows or [("", "Nothing")])
        code = markup.box(markup.text(exchange.prompt), "font:85% monospace;background:#8881;padding:6px")
        self.prompt.value = f"<b>The exact prompt ({exchange.tokens} tokens)</b>{code}"
