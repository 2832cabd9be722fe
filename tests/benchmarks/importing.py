"""Times import, export and forget through the command line. Run it with: python tests/benchmarks/importing.py"""

import json
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from timing import measured

from memlib.datasets.benchmarks import talks

TEXTS = [turn.text for talk in talks() for turn in talk.turns]


def write_chatgpt(path, count):
    texts, conversations = cycle(TEXTS), []
    for number in range(count // 20):
        mapping = {}
        for place, text in enumerate(islice(texts, 20)):
            author, content = {"role": ("user", "assistant")[place % 2]}, {"content_type": "text", "parts": [text]}
            message = {"author": author, "content": content, "create_time": 1.6e9 + 3600 * number + place}
            mapping[str(place)] = {"parent": str(place - 1), "message": message}
        conversations.append({"id": str(number), "mapping": mapping, "current_node": "19"})
    path.write_text(json.dumps(conversations))


def write_csv(path, count):
    times = pd.date_range("2020-01-01", periods=count, freq="10min").strftime("%d/%m/%Y %H:%M")
    pd.DataFrame({"speaker": "Ana", "text": list(islice(cycle(TEXTS), count)), "time": times}).to_csv(path, index=False)


if __name__ == "__main__":
    rows = {}
    for name, write in {"chatgpt.json": write_chatgpt, "chats.csv": write_csv}.items():
        for count in (10_000, 100_000):
            with TemporaryDirectory() as folder:
                file, store = Path(folder) / name, ["--store", f"{folder}/chats.db"]
                write(file, count)
                runs = {"import": measured("import", file, *store), "export": measured("export", *store)}
                runs["forget"] = measured("forget", json.loads(runs["export"].output.splitlines()[0])["id"], *store)
                seconds, peak = {f"{name} (s)": run.seconds for name, run in runs.items()}, runs["import"].megabytes
                rows[name, count] = {"file (MB)": file.stat().st_size / 1e6} | seconds | {"peak (MB)": peak}
    print(pd.DataFrame(rows).T.round(2).to_string())
