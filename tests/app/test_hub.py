"""Models and datasets from the Hub, through the commands."""

import json
import re

import pytest

from shamrun.engine.study.folder import Study
from support import custom_studies, studies
from support.commands import shamrun
from support.hubs import serve_fake_hub

OLD, NEW = "a" * 40, "b" * 40
TOKEN = "hf_" + "x" * 34


def rows(start, count):
    lines = (
        json.dumps({"question": f"The opposite of {k} is", "answer": "hot"})
        for k in range(start, start + count)
    )
    return "\n".join(lines).encode()


@pytest.fixture
def hub(tiny_model, tmp_path, monkeypatch):
    def data(tests):
        return {"README.md": b"Sums.", "train.jsonl": rows(0, 20), "test.jsonl": rows(100, tests)}

    model = {path.name: path.read_bytes() for path in tiny_model.iterdir()}
    with serve_fake_hub({"me/sums": {OLD: data(5), NEW: data(9)}, "me/tiny": {OLD: model}}) as server:
        monkeypatch.delenv("HF_HUB_OFFLINE")
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        yield server


def create_study(path, model="me/tiny", **task):
    task = {"dataset": "me/sums", "prompt": "{question}", "grader": "exact"} | task
    edits = {"training.task": task, "outcomes": [{"id": "target", "task": task}]}
    return studies.create(path, model, custom_studies.SMALL | studies.ONE_RUN | edits).path


def check_json(path):
    return json.loads(shamrun("check", path, "--quick", "--json").stdout)


def test_a_study_is_pinned_keeps_no_token_and_runs_again_with_no_network(hub, tmp_path, queue, monkeypatch):
    assert check_json(create_study(tmp_path / "old", revision=OLD))["items"] == {"target": 5}
    shamrun("run", first := create_study(tmp_path / "first"))
    pinned = Study.open(first).pinned
    assert (pinned.datasets, pinned.model_revision) == ({"me/sums@main": NEW}, OLD)
    assert all("/me/" in path for path in hub.requested_paths)
    shamrun("report", first, "-o", first / "report.html")
    written = studies.snapshot(first) | studies.snapshot(queue.folder.path)
    assert not [path for path, content in written.items() if TOKEN.encode() in content]

    hub.shutdown()
    hub.server_close()
    shamrun("run", second := create_study(tmp_path / "second"))
    assert studies.scores(Study.open(second)).equals(studies.scores(Study.open(first)))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")  # or the client would try again for half a minute
    never_seen = create_study(tmp_path / "third", dataset="me/other")
    assert re.search("me/other.*cache", shamrun("check", never_seen, fails=True).stderr)


@pytest.mark.parametrize(
    ("settings", "pattern"),
    [
        ({"model": "me/gated"}, "me/gated is gated.*`hf auth login`"),
        ({"dataset": "me/sum"}, "me/sum .*private dataset.*`hf auth login`"),
        ({"split": "dev"}, "me/sums.*`split`"),
        ({"revision": "v9"}, "me/sums.*`revision`"),
    ],
)
def test_the_error_for_a_mistake_names_its_fix(hub, tmp_path, settings, pattern):
    stderr = shamrun("check", create_study(tmp_path / "s", **settings), fails=True).stderr
    assert re.search(pattern, " ".join(stderr.split()))
