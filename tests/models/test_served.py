"""Against a real `transformers serve` on loopback, and a scripted server for what that one never does."""

import io
import json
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

from memlib import Chat, MemlibError, MemoryBank, PrefLSTM, Prime
from memlib.cli import main
from memlib.methods.baselines import Recent
from memlib.methods.salimory import Policy
from memlib.models.adapters import Trunk
from memlib.models.language import LanguageModel, Prompt, Reply
from memlib.models.loading import SMALL_MODEL
from memlib.models.reader import CHAT, Reader
from memlib.paths import cache_folder
from memlib.store import Store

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
    monkeypatch.setenv("MEMLIB_API_KEY", SECRET)
    bank = MemoryBank(tmp_path / "s.db", model=LanguageModel(endpoint, cache=True))
    bank.observe([said("a", "I adopted a cat called Pepper.")])
    bank.consolidate(now=day(2))
    assert "daily_summary" in {entry.kind for entry in bank.entries(now=day(2))}
    assert not any(SECRET.encode() in file.read_bytes() for file in [tmp_path / "s.db", cache_folder() / "replies.db"])


@pytest.fixture
def scripted():
    """Start a server whose `answer(request)` gives pieces of text, or a status and a message. Returns its name."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"]))) | {"headers": str(self.headers)}
            requests.append(request)
            answer = self.server.answer(request)
            self.send_response(answer[0] if isinstance(answer, tuple) else 200)
            self.send_header("Content-Type", "text/event-stream" if request["stream"] else "application/json")
            self.end_headers()
            self.wfile.write(self.body(answer, request["stream"]).encode())

        def body(self, answer, is_streamed):
            if isinstance(answer, tuple):
                return json.dumps({"error": {"message": answer[1]}})
            end = {"finish_reason": "stop" if "".join(answer).endswith(".") else "length"}
            if not is_streamed:
                return json.dumps({"choices": [{"message": {"content": "".join(answer) or None}} | end]})
            choices = [*({"delta": {"content": piece}} for piece in answer), {"delta": {}} | end]
            return "".join(f"data: {json.dumps({'choices': [one]})}\n\n" for one in choices) + "data: [DONE]\n\n"

        def log_message(self, *_):
            pass

    def start(answer):
        server.answer = answer
        return f"http://127.0.0.1:{server.server_port}/v1#m"

    start.requests = requests
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield start
        server.shutdown()


def test_a_key_that_the_server_quotes_back_is_not_shown(scripted, monkeypatch):
    monkeypatch.setenv("MEMLIB_API_KEY", SECRET)
    with pytest.raises(MemlibError, match=r"Bad key \$MEMLIB_API_KEY") as refused:
        LanguageModel(scripted(lambda _: (401, f"Bad key {SECRET}"))).generate([CAPITAL])
    assert SECRET in scripted.requests[0]["headers"]
    assert SECRET not in str(refused.value) and refused.value.__cause__ is None


def test_what_is_openais_goes_to_openai_alone(scripted, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", SECRET)
    assert LanguageModel(scripted(lambda _: ["Paris."])).generate([CAPITAL])[0].text == "Paris."
    assert SECRET not in scripted.requests[0]["headers"]
    hosts = [
        "https://api.openai.com",
        "http://api.openai.com",
        "https://api.openai.com.example",
        "https://xapi.openai.com",
    ]
    assert [LanguageModel(f"{host}/v1#m")._client.api_key == SECRET for host in hosts] == [True, False, False, False]


def thinking_for(tokens, thought):
    def answer(request):
        return [*thought, "Par", "is."] if request["max_tokens"] > tokens else thought[:2]

    return answer


def newer_openai_model(request):
    if "max_tokens" in request:
        return 400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
    if "temperature" in request:
        return 400, "Unsupported value: 'temperature' does not support 0 with this model."
    return ["Paris."] if request["max_completion_tokens"] > 500 else []


THOUGHT = ["<thi", "nk>They want", " a city.</th", "ink>\n\n"]


@pytest.mark.parametrize(
    "answer", [thinking_for(0, THOUGHT), thinking_for(500, THOUGHT), thinking_for(500, []), newer_openai_model]
)
def test_only_a_thinking_models_answer_is_given_and_stored(scripted, answer):
    assert LanguageModel(scripted(answer)).generate([CAPITAL])[0].text == "Paris."
    chat = Chat(Recent(), Reader(LanguageModel(scripted(answer)), CHAT))
    assert all("Paris.".startswith(exchange.reply) for exchange in chat.stream(CAPITAL.text, day(1)))
    assert "assistant: Paris." in chat.memory.recall("", now=day(2)).context


@pytest.mark.parametrize("thought", [THOUGHT, []])
def test_a_model_that_never_answers_is_reported_and_nothing_is_stored(scripted, thought, tmp_path, monkeypatch):
    name = scripted(thinking_for(10**9, thought))
    monkeypatch.setattr("sys.stdin", io.StringIO("Hello\n"))
    with pytest.raises(SystemExit, match="still thinking"):
        main(["chat", "--store", str(tmp_path / "s.db"), "--model", name, "--method", "recent"])
    assert Store(tmp_path / "s.db").turns() == []
    with pytest.raises(MemlibError, match="still thinking"):
        LanguageModel(name).generate([CAPITAL])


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
