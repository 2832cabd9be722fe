import csv
import io
import json
import random
import zipfile
from datetime import UTC, datetime, timedelta, timezone

import pytest

from memlib import MemlibError, Turn
from memlib.datasets import chats
from memlib.datasets.chats import ANY_EXPANSION_BYTES, export_lines, import_chats, read_chats
from memlib.store import Store

CLEAN = 'speaker,text,time\nAna,"Hello, Zoë",2024-03-25 09:30\nassistant,"Two\nlines",2024-04-03 18:00\n'
ODD = ["plain", 'a "quote"', "a,b;c\td", "two\nlines", "=1+1", "我对花生过敏", "😀", "NA", "007", "{name}", "\\n"]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="chats.json"):
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def node(parent, role, *parts, time=1.7e9, kind="text", **more):
    content = {"content_type": kind, "parts": list(parts)}
    return {"parent": parent, "message": {"author": {"role": role}, "create_time": time, "content": content} | more}


CHATGPT = {
    "id": "c",
    "create_time": 1.6e9,
    "current_node": "answer",
    "mapping": {
        "root": {"parent": None, "message": None},
        "system": node("root", "system", "Be kind.", time=None),
        "ask": node("system", "user", {"content_type": "image_asset_pointer"}, "What bird?", time=None),
        "first try": node("ask", "assistant", "A duck.", time=1.8e9),
        "thinking": node("ask", "assistant", kind="thoughts"),
        "call": node("thinking", "assistant", "search(bird)", recipient="browser"),
        "result": node("call", "tool", "wren"),
        "answer": node("result", "assistant", "A wren. \ue200cite\ue202turn0\ue201"),
    },
}


def test_chatgpt_gives_what_was_visibly_said_on_the_active_branch(saved):
    turns, report = read_chats(saved([CHATGPT]))
    assert [(turn.line, turn.time.timestamp()) for turn in turns] == [
        ("user: What bird?", 1.6e9),
        ("assistant: A wren.", 1.7e9),
    ]
    assert report.reasons == {
        "regenerated or edited away": 1,
        "system or hidden message": 1,
        "image or other attachment": 1,
        "hidden reasoning": 1,
        "tool call or result": 2,
    }


def test_a_zip_in_parts_gives_the_same_turns(saved, tmp_path):
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.writestr("export/conversations-000.json", json.dumps([CHATGPT]))
        archive.writestr("export/conversations-001.json", json.dumps([CHATGPT | {"id": "d"}]))
        archive.writestr("__MACOSX/._conversations.json", b"\0\5")
    assert read_chats(tmp_path / "export.zip") == read_chats(saved([CHATGPT, CHATGPT | {"id": "d"}]))


def test_claude_gives_the_words_of_its_blocks_from_a_lone_conversation(saved):
    blocks = [{"type": "thinking", "thinking": "Hmm."}, {"type": "text", "text": "A wren."}]
    messages = [
        {"uuid": "1", "sender": "human", "text": "What bird?", "content": [{"type": "text", "text": ""}]},
        {"uuid": "2", "sender": "assistant", "text": "", "content": blocks, "created_at": "2024-12-01T10:01:00Z"},
    ]
    turns, report = read_chats(saved({"uuid": "c", "created_at": "2024-12-01T10:00:00Z", "chat_messages": messages}))
    assert [(turn.line, turn.time.minute) for turn in turns] == [("user: What bird?", 0), ("assistant: A wren.", 1)]
    assert report.reasons == {"hidden reasoning": 1}


@pytest.mark.parametrize("wrap", [list, lambda listed: {"messages": listed}, lambda listed: [listed]])
def test_a_message_list_without_times_can_grow_and_repeat_itself(saved, tmp_path, wrap):
    said = [
        {"role": "system", "content": "Be kind."},
        *[{"role": "user", "content": [{"type": "text", "text": "yes"}]}] * 2,
    ]
    first = import_chats(saved(wrap(said)), tmp_path / "s.db")
    again = import_chats(saved(wrap([*said, {"role": "assistant", "content": "Good."}])), tmp_path / "s.db")
    assert (first.imported, first.undated, again.imported, again.reasons["already stored"]) == (2, 2, 1, 2)


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
        "My chats\n\nSpeaker;TEXT; Time ;\n;;;\n"
        'Ana;Hello, Zoë;25/03/2024 09:30;\nassistant;"Two\nlines";03/04/2024 18:00',
        'Date\tTime\tSender\tMessage\n3/25/24\t9:30 AM\tAna\tHello, Zoë\n4/3/24\t6:00 PM\tassistant\t"Two\nlines"\n',
        CLEAN.replace("2024-03-25", "25 March 2024").replace("2024-04-03 18:00", "45385.75"),
        CLEAN.replace("2024-03-25 09:30", "25.03.24 9.30").replace("2024-04-03 18:00", "3.4.24 6.00 pm"),
        'date,time,name,role,text\n2024-03-25,1899-12-30 09:30,Ana,Developer,"Hello, Zoë"\n'
        '2024-04-03,18.00,assistant,,"Two\nlines"',
        CLEAN.replace("2024-03-25", "25.03.2024").replace("2024-04-03", "2024/04/03"),
    ],
)
def test_a_csv_as_people_save_it_gives_the_same_turns(saved, content):
    turns, _ = read_chats(saved(content, "a.csv"))
    assert turns == read_chats(saved(CLEAN, "b.csv"))[0] and turns[1].time == datetime(2024, 4, 3, 18)


@pytest.mark.parametrize("written", ["1711359000", "1711359000000", "2024-03-25T09:30Z", "25 Mar 2024 11:30 GMT+2"])
def test_times_with_a_zone(saved, written):
    [turn], _ = read_chats(saved(f"speaker,text,time\nAna,Hi,{written}", "a.csv"))
    assert turn.time == datetime(2024, 3, 25, 9, 30, tzinfo=UTC)


def test_an_option_settles_what_the_file_cannot(saved):
    path = saved("speaker,text,time\nZoë,Hi,03/04/2024".encode("cp1252"), "a.csv")
    with pytest.raises(MemlibError, match="--encoding"):
        read_chats(path)
    with pytest.raises(MemlibError, match="line 2.*03/04/2024.*--date-order"):
        read_chats(path, encoding="cp1252")
    assert [read_chats(path, encoding="cp1252", date_order=one)[0][0].time.month for one in ("dmy", "mdy")] == [4, 3]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "Ana,Hi,4 March", "line 5.*not a whole date"),
        (CLEAN + "Ana,Hi,2024-03-04 10:00 IST", "time zone"),
        (CLEAN + "Ana,Hi,25/03/2024\nAna,Ho,03/25/2024", "other way round"),
        (CLEAN + "Ana,Hi, you,2024-03-04", "more cells"),
        (CLEAN + 'Ana,"Hi,2024-03-04', "quotes"),
        (CLEAN + "Ana,Two\nlines,2024-03-04", "fewer cells"),
        (CLEAN + "Ana,Hi,030424", "not a whole date"),
        (CLEAN + "Ana,Hi,4 March 2024 10:00 (PST)", "time zone"),
        (CLEAN + "Ana,Hi,4 March 2024 10:00 +2500", "time zone"),
        (CLEAN + "Ana,Hi,03 / 04 / 2024", "--date-order mdy"),
        (CLEAN + "Ana,Hi,24/03/04\nAna,Ho,24/03/09", "--date-order ymd"),
        (CLEAN + ",Hi,2024-03-04", "no speaker"),
        (CLEAN + f"Ana,{'x' * 1_000_001},2024-03-04", "1,000,000 characters"),
        ("", "neither JSON nor"),
        (json.dumps([CHATGPT])[:-9], "cut short"),
        ("[" * 100_000, "nested"),
        ('[{"mapping": {"a": {"parent": "a"}}}]', "each other's parents"),
        ('[{"mapping": 3}]', "item 1"),
        ('{"weather": "fine"}', "no message"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_bad_file_is_explained_and_makes_no_store(saved, tmp_path, content, message):
    with pytest.raises(MemlibError, match=message):
        import_chats(saved(content, "chats.txt"), tmp_path / "s.db")
    assert not (tmp_path / "s.db").exists()


def test_size_and_expansion_are_limited(saved, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("conversations.json", b" " * (ANY_EXPANSION_BYTES + 1))
    with pytest.raises(MemlibError, match="200 times"):
        read_chats(tmp_path / "a.zip")
    monkeypatch.setattr(chats, "MOST_BYTES", 10)
    with pytest.raises(MemlibError, match="the limit is"):
        read_chats(saved(CLEAN))


def test_the_year_may_come_first(saved):
    [turn], _ = read_chats(saved("speaker,text,time\nAna,Hi,24/03/04", "a.csv"), date_order="ymd")
    assert turn.time == datetime(2024, 3, 4)


def test_quotes_in_a_file_that_quotes_nothing_are_text(saved):
    texts = ['"Dune" was great', '"So', 'he said"']
    content = "speaker\ttext\ttime\n" + "".join(f"AI\t{text}\t2024-03-04\n" for text in texts)
    assert [(turn.text, turn.role) for turn in read_chats(saved(content, "a.tsv"))[0]] == [
        (text, "assistant") for text in texts
    ]


def test_conversations_that_open_alike_stay_apart_as_they_grow(saved, tmp_path):
    one, other = ([{"role": "user", "content": text} for text in ("Hi", topic)] for topic in ("Tea", "Tax"))
    import_chats(saved([one, other]), tmp_path / "s.db")
    assert import_chats(saved([[*one, {"role": "user", "content": "Green"}], other]), tmp_path / "s.db").imported == 1
    assert import_chats(saved(one), tmp_path / "s.db").imported == 0
    assert len({turn.session for turn in Store(tmp_path / "s.db").turns()}) == 2


def test_a_conversation_lends_its_id_and_time_and_no_part_with_words_is_lost(saved):
    content = ["See", {"type": "bold", "text": "this"}, {"parts": ["too"]}, {"type": "image"}]
    wrapped = {"conversation_id": 7, "created_at": "2024-03-04", "messages": [{"role": "user", "content": content}]}
    [turn], report = read_chats(saved(wrapped))
    assert (turn.line, turn.session, turn.time, report.skipped) == ("user: See this too", "7", datetime(2024, 3, 4), 1)


def test_half_an_emoji_does_not_stop_an_import(saved):
    assert read_chats(saved('[{"role": "user", "content": "hi \\ud83d"}]'))[0][0].text == "hi \ufffd"


def random_turns(draw):
    zones = [None, UTC, timezone(timedelta(hours=5, minutes=30))]
    return [
        Turn(
            f"{number}{draw.choice(ODD)}",
            draw.choice(["Ana", "assistant", "system", "NA"]),
            " ".join(draw.choices(ODD, k=draw.randint(0, 3))),
            datetime(2024, 1, 1, tzinfo=draw.choice(zones)) + timedelta(seconds=draw.choice([0, draw.uniform(0, 1e7)])),
            draw.choice([None, "", "7", "a b"]),
            draw.choice(["", "", "user", "assistant"]),
        )
        for number in range(draw.randint(1, 30))
    ]


@pytest.mark.parametrize("seed", range(20))
def test_any_store_survives_export_and_import(saved, tmp_path, seed):
    original = Store()
    original.add_turns(random_turns(random.Random(seed)))
    lines = list(export_lines(original))
    import_chats(saved("\n".join(lines)), tmp_path / "s.db")
    assert (
        Store(tmp_path / "s.db").turns() == original.turns() and list(export_lines(Store(tmp_path / "s.db"))) == lines
    )


@pytest.mark.parametrize("seed", range(20))
def test_any_csv_is_read_whole_and_a_longer_one_adds_only_the_rest(saved, tmp_path, seed):
    draw = random.Random(seed)
    said = [turn for turn in random_turns(draw) if turn.text and turn.speaker != "system"]
    rows = [(turn.speaker, turn.text, turn.time.isoformat()) for turn in said] * 2
    cut, counts = draw.randint(0, len(rows)), []
    for some in (rows[:cut], rows):
        writer = csv.writer(file := io.StringIO(), delimiter=draw.choice(",;\t"), quoting=draw.choice([0, 1]))
        writer.writerows([("Speaker", "Text", "Time"), *some])
        counts.append(import_chats(saved(file.getvalue(), "a.csv"), tmp_path / "s.db").imported)
    assert counts == [cut, len(rows) - cut]
    assert sorted((one.speaker, one.text, one.time.isoformat()) for one in Store(tmp_path / "s.db").turns()) == sorted(
        rows
    )


@pytest.mark.parametrize("seed", range(20))
def test_a_damaged_export_is_read_or_explained_and_never_crashes(saved, seed):
    draw, conversation = random.Random(seed), json.loads(json.dumps(CHATGPT))

    def damage(value):
        for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            if draw.random() < 0.04:
                value[key] = draw.choice([None, 7, "x", [], {}, [None], {"text": 1}, 1e30])
            damage(value[key])

    damage(conversation)
    try:
        turns, report = read_chats(saved([conversation]))
    except MemlibError as error:
        assert "chats.json" in str(error)
    else:
        assert report.imported == len(turns) and all(turn.text for turn in turns)


@pytest.mark.parametrize(("account", "role"), [("alice", "assistant"), ("alice", "model"), ("Human", "assistant")])
def test_a_log_that_names_the_account_in_every_row_keeps_the_assistant_apart(saved, account, role):
    log = f"user,role,text,time\n{account},user,Hello,2024-05-02\n{account},{role},I adore jazz,2024-05-02\n"
    turns, _ = read_chats(saved(log, "log.csv"))
    assert [turn.line for turn in turns] == [f"{account}: Hello", "assistant: I adore jazz"]
