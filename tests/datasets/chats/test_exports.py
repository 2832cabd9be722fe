"""Who said what, when, and under which id, in files shaped as real programs write them."""

import io
import json
import time
import zipfile
from datetime import date

import pytest
from fakes import FAULTS

from memlib import Hybrid, MemlibError
from memlib.datasets.chats import export_lines, import_chats, read_chats
from memlib.memory import present
from memlib.store import Store


@pytest.fixture
def store(tmp_path):
    return tmp_path / "s.db"


@pytest.fixture
def saved(tmp_path):
    def save(content, name="chats.json"):
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return tmp_path / name

    return save


@pytest.fixture
def in_los_angeles(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "America/Los_Angeles")
        time.tzset()
        yield
    time.tzset()


def texts(file):
    return [turn.text for turn in read_chats(file)[0]]


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("claude-thinking.json", ["Make me a packing list.", "Here is a short list.\n\nBoots, a map and a flask."]),
        (
            "claude-branches.json",
            ["Help me plan a dinner.", "Any allergies?", "I am allergic to prawns.", "No prawns, then."],
        ),
        (
            "chatgpt-markup.json",
            [
                "What should I see in Ghent?",
                "Start at Gravensteen.",
                "And where do I get tickets?",
                "Use the ticket office. It opens at ten.",
            ],
        ),
        ("telegram-result.json", ["The choir meets on Thursdays, upstairs.", "See you there."]),
        ("open-webui.json", ["I keep two beehives.", "Check them weekly in June."]),
    ],
)
def test_only_what_was_on_the_screen_is_read(name, said):
    assert texts(FAULTS / name) == said


def test_thoughts_go_from_a_reply_and_stay_in_what_a_user_pasted(saved):
    assert texts(FAULTS / "think-tags.json")[-1] == "Try a snake plant."
    pasted = "Why does it print <think>hm</think>?"
    rows = [{"role": "user", "content": pasted}, {"role": "assistant", "content": "<think>Cut off"}]
    turns, report = read_chats(saved(rows))
    assert [turn.text for turn in turns] == [pasted] and report.reasons == {"hidden reasoning": 1}


@pytest.mark.parametrize("parent", [{}, {"parent_message_uuid": "00000000"}])
def test_abandoned_branches_are_counted_and_messages_without_parents_are_all_read(saved, parent):
    assert read_chats(FAULTS / "claude-branches.json")[1].reasons == {"regenerated or edited away": 2}
    [conversation] = json.loads((FAULTS / "claude-branches.json").read_text())
    for message in conversation["chat_messages"]:
        del message["parent_message_uuid"]
        message |= parent
    assert len(texts(saved([conversation]))) == 6


def test_open_webui_and_librechat_keep_the_branch_on_screen(saved):
    [chat] = json.loads((FAULTS / "open-webui.json").read_text())
    messages = chat["chat"]["history"]["messages"]
    messages["w3"] = messages["w2"] | {"id": "w3", "content": "Another try.", "timestamp": 1750000009}
    assert texts(saved([chat])) == texts(saved(chat["chat"])) == texts(FAULTS / "open-webui.json")
    rows = [("a", "0", "Hi"), ("b", "a", "First try"), ("c", "a", "Second try")]
    listed = [
        {"messageId": id, "parentMessageId": parent, "text": text, "isCreatedByUser": id == "a", "sender": "Nova"}
        for id, parent, text in rows
    ]
    turns, _ = read_chats(saved({"conversationId": "1", "messages": listed}))
    assert [(turn.role, turn.text) for turn in turns] == [("user", "Hi"), ("assistant", "Second try")]


@pytest.mark.parametrize(
    ("speakers", "roles"),
    [
        ("system,user,Claude,Gemini", "uaa"),
        ("Odile,Claude,Bram", "uuu"),
        ("Odile,Claude 3.5 Sonnet,GPT-4o,Gemma,Philip", "uaauu"),
        ("Me,claude,Tool", "ua"),
    ],
)
def test_a_speaker_is_a_person_an_assistant_or_nobody(saved, speakers, roles):
    sheet = "speaker,text,time\n" + "".join(f"{name},Hello,2025-01-06\n" for name in speakers.split(","))
    assert "".join(turn.role[0] for turn in read_chats(saved(sheet, "a.csv"))[0]) == roles


@pytest.mark.parametrize("content", [(FAULTS / "whatsapp-iphone.txt").read_text(), "# Notes", '{"a": 1}', "<html>"])
def test_another_format_is_refused_with_the_list_of_those_that_are_read(saved, content):
    with pytest.raises(MemlibError, match="ChatGPT, Claude.* CSV") as refused:
        read_chats(saved(content, "chat.txt"))
    assert "cut short" not in str(refused.value)


def test_a_zip_within_a_zip_is_read_within_the_limits(tmp_path):
    assert len(texts(FAULTS / "chatgpt-privacy-portal.zip")) == 4
    with zipfile.ZipFile(inner := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("conversations.json", b" " * 60_000_000)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("Conversations_1.zip", inner.getvalue())
    with pytest.raises(MemlibError, match="200 times"):
        read_chats(tmp_path / "a.zip")


@pytest.mark.parametrize("months", ["january february march", "march february january"])
def test_sheets_that_each_count_from_one_lose_nothing_and_repeat_nothing(store, saved, months):
    sheets = [FAULTS / f"ids-{month}.csv" for month in months.split()]
    assert sum(import_chats(sheet, store).imported for sheet in sheets) == 5
    joined = saved("".join(sheet.read_text() for sheet in reversed(sheets)), "all.csv")
    assert len(texts(joined)) == 5
    assert [import_chats(sheet, store).imported for sheet in [*sheets, joined]] == [0, 0, 0, 0]


def test_an_erased_row_stays_erased_and_its_number_is_free_for_another_sheet(store):
    january, february = FAULTS / "ids-january.csv", FAULTS / "ids-february.csv"
    import_chats(january, store)
    Store(store).forget(["2"])
    assert import_chats(february, store).imported == 2
    assert import_chats(january, store).reasons == {"already stored": 1, "erased earlier": 1}
    assert import_chats(january, store, include_erased=True).imported == 1


def test_a_secret_is_erased_with_its_echo_and_no_later_export_brings_it_back(store, saved):
    import_chats(FAULTS / "chatgpt-secret.json", store)
    backup = saved("\n".join(export_lines(Store(store))), "backup.jsonl")
    secret, echo, *peas = Store(store).turns()
    assert Store(store).forget([secret.id]).replies == (echo,)
    word = secret.text.split()[-1].strip(".").encode()
    later = json.loads((FAULTS / "chatgpt-secret.json").read_text())
    later += json.loads((FAULTS / "chatgpt-markup.json").read_text())
    assert import_chats(backup, store).imported == 0 and Store(store).turns() == peas
    assert import_chats(saved(later), store).imported == 4
    assert word in backup.read_bytes() and word not in store.read_bytes()


def test_a_reply_that_repeats_an_erased_turn_is_left_out_even_if_it_came_later(store, saved):
    rows = [{"role": "user", "content": "My safe's word is marzipan."}]
    import_chats(saved(rows), store)
    Store(store).forget([turn.id for turn in Store(store).turns()])
    rows += [{"role": "assistant", "content": "Marzipan it is."}, {"role": "user", "content": "Now, about peas."}]
    assert import_chats(saved(rows), store).imported == 1 and b"arzipan" not in store.read_bytes()


def test_an_evening_in_the_west_keeps_its_own_day(store, in_los_angeles):
    import_chats(FAULTS / "chatgpt-evening.json", store)
    assert "on 10 March 2025" in Hybrid(store).entries(now=present())[0].text
    assert import_chats(FAULTS / "chatgpt-evening.json", store, timezone="Asia/Tokyo").imported == 0


def test_a_zone_can_be_named():
    [first, *_], _ = read_chats(FAULTS / "chatgpt-evening.json", timezone="America/Los_Angeles")
    assert first.time.isoformat().startswith("2025-03-11T21:30")
    with pytest.raises(MemlibError, match="no time zone 'Mars'"):
        read_chats(FAULTS / "chatgpt-evening.json", timezone="Mars")


def test_an_undated_conversation_takes_no_date_from_another(saved):
    turns, report = read_chats(FAULTS / "chatgpt-no-create-time.json", timezone="UTC")
    assert turns[2].time.date() == date(2025, 8, 20) and report.undated == 2
    conversations = json.loads((FAULTS / "chatgpt-no-create-time.json").read_text())
    del conversations[1]["update_time"]
    file = saved(conversations)
    assert read_chats(file)[0][2].time.timestamp() == int(file.stat().st_mtime)
