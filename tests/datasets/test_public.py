import hashlib
from pathlib import Path

import pooch
import pytest
import requests

from memlib import MemlibError
from memlib.datasets import public
from memlib.datasets.public import fetch, parse_json, read_text

CONTENT, URL = b'["a small benchmark"]', "https://example.invalid/small.json"


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("MEMLIB_DATA", str(tmp_path))
    monkeypatch.setitem(public.FILES, "small/small.json", (URL, hashlib.sha256(CONTENT).hexdigest()))
    return tmp_path / "small" / "small.json"


@pytest.fixture
def serve(monkeypatch):
    """Replace pooch's downloader with one that gives these bytes, or fails for None. Returns the URLs asked for."""

    def start(content):
        asked = []

        def download(self, url, output_file, *_, **__):
            asked.append(url)
            if content is None:
                raise requests.ConnectionError("no network")
            Path(output_file).write_bytes(content)

        monkeypatch.setattr(pooch.HTTPDownloader, "__call__", download)
        return asked

    return start


def test_a_file_is_downloaded_once(path, serve):
    asked = serve(CONTENT)
    assert fetch("small/small.json") == fetch("small/small.json") == path
    assert path.read_bytes() == CONTENT and asked == [URL]


def test_a_copy_cut_in_half_is_fetched_again(path, serve):
    path.parent.mkdir()
    path.write_bytes(CONTENT[:10])
    serve(CONTENT)
    assert fetch("small/small.json").read_bytes() == CONTENT


@pytest.mark.parametrize("served", [None, CONTENT[:10]])
def test_a_failed_download_names_the_file_and_the_remedy(path, serve, served):
    serve(served)
    with pytest.raises(MemlibError) as caught:
        fetch("small/small.json")
    assert str(path) in str(caught.value) and f"Save {URL} there" in str(caught.value)
    assert not path.exists()


def test_text_is_utf8_with_or_without_a_mark(tmp_path):
    file = tmp_path / "notes.json"
    with pytest.raises(MemlibError, match="Cannot read .*notes.json"):
        read_text(file)
    file.write_text("花生", encoding="utf-8-sig")
    assert read_text(file) == "花生"
    file.write_text("花生", encoding="utf-16")
    with pytest.raises(MemlibError, match="not UTF-8"):
        read_text(file)


@pytest.mark.parametrize(("text", "place"), [('{"a": [1, "x"]}', "at a/1"), ('{"a": [1,', "Invalid JSON")])
def test_json_of_the_wrong_shape_names_the_place(text, place):
    with pytest.raises(MemlibError, match=f"f.json is not a table: .*{place}"):
        parse_json(text, dict[str, list[int]], "f.json", "a table")
