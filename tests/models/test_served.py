"""Against a real `transformers serve` on loopback, and a server of our own that refuses the key."""

import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.request import urlopen

import pytest
from fakes import day, said

from memlib import MemlibError, MemoryBank, PrefLSTM, Prime
from memlib.methods.salimory import Policy
from memlib.models.language import LanguageModel
from memlib.models.replies import Prompt, Reply
from memlib.models.scales import SMALL_MODEL
from memlib.models.trunk import Trunk
from memlib.paths import cache_folder

NOWHERE, SECRET = "http://127.0.0.1:9/v1#model", "sk-quince-123"
CAPITAL = Prompt("What is the capital of France?")


@pytest.fixture(scope="module")
def endpoint():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("transformers"), "serve", SMALL_MODEL, "--dtype", "float32"]
    with subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port)]) as server:
        try:
            deadline = time.monotonic() + 300
            while True:
                with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                assert server.poll() is None and time.monotonic() < deadline, "transformers serve did not start"
                time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/v1#{SMALL_MODEL}"
        finally:
            server.kill()


def test_it_writes_and_streams(endpoint):
    model = LanguageModel(endpoint)
    whole, cut = model.generate([CAPITAL], 16)[0], model.generate([CAPITAL], 2)[0]
    assert "Paris" in whole.text and not cut.finished
    assert "".join(model.stream(CAPITAL, 16)).strip() == whole.text


def test_it_summarises_for_a_memory_and_the_key_is_written_nowhere(endpoint, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    bank = MemoryBank(tmp_path / "s.db", model=LanguageModel(endpoint, cache=True))
    bank.observe([said("a", "I adopted a cat called Pepper.")])
    bank.consolidate(now=day(2))
    assert "daily_summary" in {entry.kind for entry in bank.entries(now=day(2))}
    assert not any(SECRET.encode() in file.read_bytes() for file in [tmp_path / "s.db", cache_folder() / "replies.db"])


def test_a_key_that_the_server_quotes_back_is_not_shown(monkeypatch):
    class Refusing(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(401)
            self.end_headers()
            self.wfile.write(f'{{"error": "Bad key {self.headers["Authorization"]}"}}'.encode())

        def log_message(self, *_):
            pass

    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(MemlibError, match=r"Bad key Bearer \$OPENAI_API_KEY") as refused:
            LanguageModel(f"http://127.0.0.1:{server.server_port}/v1#m").generate([CAPITAL])
    assert SECRET not in str(refused.value) and refused.value.__cause__ is None


@pytest.mark.parametrize(("written", "chosen"), [("Green tea!", "green tea"), ("Tea.", "tea"), ("tea or milk", None)])
def test_a_choice_is_read_from_the_reply(monkeypatch, written, chosen):
    model = LanguageModel(NOWHERE)
    monkeypatch.setattr(model, "generate", lambda *_: [Reply(written, True, 0)])
    reply = model.choose(CAPITAL, ["tea", "green tea", "milk"])
    assert (reply.text, reply.finished) == (chosen or written, bool(chosen))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Prime(model=NOWHERE), "adapter=False"),
        (lambda: PrefLSTM(model=LanguageModel(NOWHERE)), "weights"),
        (lambda: Policy(None, Trunk(NOWHERE)), "weights"),
        (lambda: LanguageModel(NOWHERE).score("Hi", ["a"]), "log-probabilities"),
        (lambda: LanguageModel("http://127.0.0.1:9/v1"), "after a #"),
        (lambda: LanguageModel("http://me:pass@127.0.0.1:9/v1#m"), "no password"),
    ],
)
def test_what_an_endpoint_cannot_do_is_said_before_any_request(attempt, message):
    with pytest.raises(MemlibError, match=message):
        attempt()
