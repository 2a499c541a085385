"""The installed command on a real terminal."""

import base64
import os
import re
import signal

import psutil
import pytest

from shamrun.engine.study.judgement import Judgement
from support import studies
from support.commands import shamrun
from support.queues import is_gone, until
from support.terminals import Terminal


def test_from_a_new_study_to_a_verdict_with_the_terminal_lost_midway(tiny_model, tmp_path, queue):
    study = studies.create(tmp_path / "study", tiny_model, {"seeds": [0, 1]})
    with Terminal(study.path) as terminal:
        terminal.sees("✓ Valid")
        terminal.send("r")
        terminal.sees("Freeze the protocol")
        terminal.send("y")
        terminal.sees("/11")  # any of the jobs, since a short one may pass unseen
        terminal.hang_up()
        assert terminal.process.wait(60)
    with Terminal(study.path) as terminal:
        terminal.sees("● main")
        until(lambda: terminal.draw(terminal.read(0.2)) or re.search("verdict: [✓✗?]", terminal.text), 600)
        terminal.send("q")
        assert terminal.ends() == 0
        assert f"Verdict: {Judgement.of(study.path).headline}." in terminal.raw.decode()
    queue.wait()  # the last result lands a moment before its job ends
    assert {job.state for job in queue.listing().jobs} == {"done"}


@pytest.mark.parametrize("hangs_up", [True, False])
def test_it_exits_with_its_terminal_and_keeps_what_was_typed(copy, hangs_up):
    with Terminal(copy.path, size=(120, 30), hangs_up=hangs_up) as terminal:
        terminal.sees("promoted")
        terminal.send("1je\x05 qx\x7fr2\x1b[D1")  # in one burst, as over a slow link
        terminal.sees("model qr12")
        helpers = psutil.Process(terminal.process.pid).children()
        libraries = {mapped.path for mapped in psutil.Process(terminal.process.pid).memory_maps()}
        assert len(helpers) == 2 and not any(re.search("torch|pandas", name) for name in libraries)
        terminal.hang_up()
        assert terminal.process.wait(60)
        until(lambda: all(is_gone(helper.pid) for helper in helpers))
    with Terminal(copy.path, size=(120, 30)) as terminal:
        terminal.sees("are back")
        terminal.send("1")
        terminal.sees("model qr12", "unsaved")
        terminal.send("e\x1bs")  # Esc and s together
        until(
            lambda: (
                terminal.draw(terminal.read(0.05)) or "qr12\n" in (copy.path / "protocol.yaml").read_text()
            )
        )


def test_the_editor_is_handed_the_file_and_its_changes_come_back(copy):
    with Terminal(copy.path, VISUAL="", EDITOR="sed -i 's/tiny model/change/'") as terminal:
        terminal.sees("promoted")
        terminal.send("1E")
        terminal.sees("on a change", "differs from the freeze")
    with Terminal(copy.path, VISUAL="no-such-editor") as terminal:
        terminal.sees("promoted")
        terminal.send("1E")
        terminal.sees("no-such-editor, ended with status 127")


def test_copying_uses_osc_52_and_ending_restores_the_terminal(made_up):
    with Terminal(made_up.path) as terminal:
        terminal.sees("promoted")
        terminal.send("4y")
        terminal.sees("clipboard")
        assert "Promoted" in base64.b64decode(re.search(rb"\x1b\]52;c;(.*?)\x07", terminal.raw)[1]).decode()
        assert b"38;5;" in terminal.raw and b"38;2;" not in terminal.raw
        terminal.send("\x1a")
        until(
            lambda: (
                terminal.draw(terminal.read(0.05))
                or psutil.Process(terminal.process.pid).status() == "stopped"
            )
        )
        terminal.screen.reset()
        terminal.process.send_signal(signal.SIGCONT)
        terminal.sees("Promoted")
        terminal.process.terminate()
        terminal.ends()
        assert terminal.raw.rindex(b"\x1b[?1049l") > terminal.raw.rindex(b"\x1b[?1049h")


def test_no_color_sends_no_colour(made_up):
    with Terminal(made_up.path, NO_COLOR="1") as terminal:
        terminal.sees("promoted", "▲ shuffled", "···")
        for key, text in (("1", "Valid"), ("4", "✓ Promoted"), ("5", "▸s0q0"), ("?", "Keys")):
            terminal.send(key)
            terminal.sees(text)
        codes = {
            code for found in re.findall(rb"\x1b\[([\d;]+)m", terminal.raw) for code in found.split(b";")
        }
        assert codes <= {b"0", b"1", b"2", b"3", b"4", b"7", b"39", b"49"}


def test_a_read_only_copy_opens_and_keeps_edits_elsewhere(copy):
    for path in [copy.path, *copy.path.rglob("*")]:
        path.chmod(path.stat().st_mode & ~0o222)
    # Root writes anywhere, unless it gives that power up.
    prefix = ["setpriv", "--bounding-set=-dac_override"] * (os.getuid() == 0)
    with Terminal(copy.path, prefix=prefix) as terminal:
        terminal.sees("promoted")
        terminal.send("5")
        terminal.sees("became right")
        terminal.send("1e# \x1bs")
        terminal.sees("Your text is", "unsaved")


def test_keys_typed_ahead_reach_a_question(tmp_path):
    with Terminal(cwd=tmp_path) as terminal:
        terminal.sees("New study")
        terminal.send("nqux\x7fick\r")
        terminal.sees("quick  not frozen")


def test_a_paste_is_text_whatever_it_holds_and_keeps_its_place(copy):
    paste = "\x1b[200~# \x1b[32mquit\x1b[0m\r# two\x1b[201~"
    with Terminal(copy.path) as terminal:
        terminal.sees("promoted")
        terminal.send(f"1{paste}e#a{paste[:12]}")
        terminal.sees("unsaved")
        terminal.send(f"{paste[12:]}b\r\x1b")
        terminal.sees(r"#a# \x1b[32mquit\x1b[0m", "# twob", "Enter edit")
        terminal.send("5/emma\r4")
        terminal.sees("✓ Promoted")


def test_the_demo_opens_the_workbench_on_a_terminal(tmp_path):
    with Terminal("demo", "mirage", cwd=tmp_path, HF_HUB_CACHE=str(tmp_path / "empty")) as terminal:
        terminal.sees("mirage-demo", "3 Trajectories", "model.name")


def test_without_a_terminal_or_a_study_it_says_so(made_up):
    assert "Example: shamrun demo" in shamrun().stdout
    assert "ssh -t" in shamrun(made_up.path, fails=True).stderr
    assert "Did you mean verdict?" in shamrun("verdit", made_up.path, fails=True).stderr
    assert "`shamrun init 'a b'` makes one" in shamrun("a b", fails=True).stderr
    assert "is not a study" in shamrun(made_up.path.parent, fails=True).stderr
