import pytest

from memlib.lessons.together.own_widget import OwnChats
from memlib.store import Store

CSV = "speaker,text,time\nAna,I absolutely love jazz.,03/04/2024\nassistant,Noted.,03/04/2024\n"


@pytest.fixture
def widget(tmp_path, tiny_causal):
    (tmp_path / "a.csv").write_text(CSV)
    widget = OwnChats(tmp_path / "private" / "chats.db", tiny_causal)
    widget.path.value = str(tmp_path / "a.csv")
    widget.load.click()
    assert "ambiguous" in widget.status.value and not (tmp_path / "private" / "chats.db").exists()
    widget.order.value = "dmy"
    widget.load.click()
    return widget


def test_every_view_shows_the_import(widget):
    for view in ("Decay map", "Timeline"):
        widget.view.value = view
        assert bytes(widget.panel.children[0].value).startswith(b"\x89PNG")
    widget.view.value = "Preferences"
    assert "likes jazz" in widget.panel.children[0].value


def test_a_search_follows_an_erasure_and_is_never_saved_with_the_notebook(widget, tmp_path):
    widget.view.value, widget.query.value = "Search", "jazz"
    assert "3 April 2024" in widget.panel.children[1].value and "jazz" not in str(widget._repr_mimebundle_())
    store = Store(tmp_path / "private" / "chats.db")
    store.forget([store.turns()[0].id])
    widget.query.value = "love jazz"
    assert "absolutely" not in widget.panel.children[1].value


def test_the_chat_recalls_the_import_and_adds_to_it(widget, tmp_path):
    widget.view.value = "Chat"
    chat = widget.panel.children[1]
    chat.message.value = "What music do I love?"
    chat.submit()
    assert "jazz" in chat.recalled.value and len(Store(tmp_path / "private" / "chats.db").turns()) == 4
