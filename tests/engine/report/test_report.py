import base64
import shlex
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from shamrun.engine.core.errors import UserError
from shamrun.engine.core.ids import RunId
from shamrun.engine.report.writing import write_report
from shamrun.engine.study.sources import ScoresFile
from support import fabricated, studies
from support.commands import shamrun
from support.scores import table

MARKUP = "<script>x</script> ![a](http://a/b) `c` *d* | _e_ $\\frac$ &amp; \x1b[31m"
SHOWN = MARKUP.replace("\x1b", "\\x1b")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.sources = set(), "", []
        text = path.read_text("utf-8")
        self.feed(MarkdownIt("commonmark").enable("table").render(text) if path.suffix == ".md" else text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href") and value[0] != "#"]

    def handle_data(self, data):
        self.text += data


def page(source, path):
    write_report(source, path)
    return Page(path)


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    edits = {"estimand": f"```\n{SHOWN}", "invariants": {"judge": "v7"}}
    study = fabricated.finished(tmp_path_factory.mktemp("report") / "a <b>", edits, words=MARKUP)
    fabricated.add_patching(study, RunId("main", 0), 16, {"L1H2": 2.5}, layers=3, heads=4)
    return studies.amend(study, {"decision": {"e_value_threshold": 1.3}})


@pytest.mark.parametrize("name", ["r.html", "my report.md"])
def test_a_report_has_every_part_and_markup_stays_text(story, tmp_path, name):
    found = page(story, tmp_path / name)
    for part in (
        "a <b>: did the reward cause the gain?",
        "Verdict: promoted (not pre-registered)",
        "Main beat its baseline and every placebo",
        "least risk ratio that an unmeasured confounder",
        "L1H2 +0.50",
        "It does not say what the model learned",
        "decision.e_value_threshold: 1.25 -> 1.3",
        story.versions[-1].hash,
        "an abacus",
        "shamrun init replication --from 'a <b>'",
        f"Zed{SHOWN}",
    ):
        assert part in found.text
    assert not {"script", "b"} & found.tags
    assert len(found.sources) == 8
    if name == "r.html":
        assert all(source.startswith("data:image/svg+xml;") for source in found.sources)
    else:
        assert all((tmp_path / source.replace("%20", " ")).is_file() for source in found.sources)


def test_names_in_a_scores_file_stay_text_in_its_figures_and_its_command_works(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "_</text><b>$\\bad$\x01"
    table(items=40, control={"items": 40}).replace({"sham": name, "main": "a b"}).to_csv("-s.csv")
    found = page(ScoresFile(tmp_path / "-s.csv", main="a b", onset=20), tmp_path / "first.html")
    assert "invariants are unverified" in found.text and "b" not in found.tags
    picture = ElementTree.fromstring(base64.b64decode(found.sources[1].partition(",")[2]))
    assert name.replace("\x01", "\\x01") in [*picture.itertext()]
    command = next(line for line in found.text.splitlines() if line.startswith("shamrun report"))
    shamrun(*shlex.split(command)[1:], "--figures", "pdf")
    assert Page(tmp_path / "report.html").text.split("Provenance")[1] == found.text.split("Provenance")[1]
    assert (tmp_path / "report-figures/gates.pdf").read_bytes().startswith(b"%PDF")


def test_an_unfinished_study_never_reads_as_decided(tmp_path):
    study = fabricated.frozen(tmp_path / "study")
    assert "No verdict yet" in page(study, tmp_path / "r.html").text
    fabricated.add_baseline(study)
    for run in study.protocol.run_ids[:-1]:
        fabricated.add_run(study, run)
    found = page(study, tmp_path / "r.html")
    assert "No verdict yet" in found.text and "Main beat" not in found.text
    assert "(a) placebo: open" in base64.b64decode(found.sources[0].partition(",")[2]).decode()


def test_a_rejection_says_so_and_a_file_that_is_no_report_is_left_alone(tmp_path):
    table(placebo=0.25).to_csv(file := tmp_path / "s.csv")
    assert (
        "Verdict: rejected\nThe reward adds less than 5 points"
        in page(ScoresFile(file), tmp_path / "r.md").text
    )
    (tmp_path / "thesis.md").write_text("mine")
    for name, message in (("thesis.md", "left alone"), ("r.pdf", "HTML or Markdown")):
        with pytest.raises(UserError, match=message):
            write_report(ScoresFile(file), tmp_path / name)
    assert (tmp_path / "thesis.md").read_text() == "mine"
