import pytest

from memlib.models.thoughts import after_thoughts, without_thoughts

OPENED = [
    "<think>\nThey like `ferns`.\n</think>\n\nTry a fern now.",
    "  <thinking>Hm.</thinking> <think>More.</think>Try a fern now.",
    "[THINK]Hm.[/THINK]Try a fern now.",
    "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Try a fern now.",
]


@pytest.mark.parametrize("reply", [*OPENED, "Hm.\n</think>\n\nTry a fern now.", "Try a fern now.\n<think>Cut off"])
def test_thoughts_are_dropped(reply):
    assert without_thoughts(reply) == "Try a fern now."


@pytest.mark.parametrize(
    "reply",
    [
        "Strip `<think>…</think>` first.",
        "```\n<think>a</think>\n```",
        "The <think> tag opens it.",
        " 1 < 2 ",
        "<b>Hi</b>",
    ],
)
def test_a_reply_about_the_tags_is_kept_whole(reply):
    assert without_thoughts(reply) == reply


@pytest.mark.parametrize("size", [1, 2, 5, 7, 100])
@pytest.mark.parametrize("reply", [*OPENED, "Try a fern now."])
def test_a_stream_shows_none_however_it_is_cut(reply, size):
    pieces = [reply[start : start + size] for start in range(0, len(reply), size)]
    assert "".join(after_thoughts(pieces)) == "Try a fern now."
