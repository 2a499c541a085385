"""Every queue action, on a real queue."""

from shamrun.engine.jobs.logs import read_log_chunk


async def test_the_table_is_live_and_each_action_has_its_key(workbench, made_up, bench):
    held = bench.hold()
    second, third = bench.add("second"), bench.add("[third]")
    async with workbench(made_up) as user:
        await user.press("2")
        await user.sees("▶ running", "1/3", "[third]", f"Log of job {held}, held", "held starts")
        await user.press("G", "f")
        await user.until(lambda: [job.id for job in user.pane.jobs] == [held, third, second])
        assert user.pane.selected.id == third
        await user.press("down", "c")
        await user.answer(f"Cancel job {second}, second", "n")
        assert bench.job(second).state == "queued"
        await user.press("R")
        await user.sees("That is for a job that is failed or cancelled")
        await user.press("c")
        await user.answer(f"Cancel job {second}, second", "y")
        await user.until(lambda: bench.job(second).state == "cancelled")

        await user.press("p")
        await user.sees("Jobs: paused", "p resume")
        await user.press("p")
        await user.no_longer_sees("Jobs: paused")
        await user.press("x")
        await user.answer("Stop the worker", "y")
        await user.sees("Jobs: stopped")
        bench.release()
        await user.press("p")
        await user.until(lambda: bench.job(third).state == "done")


async def test_a_failure_is_shown_retried_and_all_cancelled(workbench, copy, queue):
    for result in copy.path.glob("evals/*/*-main-[01]-1/1/eval.json"):
        result.unlink()
    async with workbench(copy) as user:
        await user.press("2")
        await user.sees("No jobs. Press r")
        await user.press("r")
        await user.until(lambda: "2 jobs failed" in user.text, 120)
        await user.sees("2 jobs failed", "✗ failed", "Job 1:")
        await user.press("p")
        await user.sees("Jobs: paused")
        await user.press("R")
        await user.sees("· queued")
        await user.press("C")
        await user.answer("Cancel this study's 2 unfinished jobs?", "y")
        await user.until(lambda: {job.state for job in queue.listing().jobs} == {"cancelled"})
        await user.sees("not running: press r")


async def test_a_long_log_is_read_a_stretch_at_a_time_and_stays_text(workbench, made_up, bench):
    log = bench.queue.home.job_log(bench.hold())
    log.write_bytes(b"".join(b"line %d\n" % n for n in range(20_000)) + b"[red]x[/b] \x1b[2J \xff 10%\r20%\n")
    async with workbench(made_up) as user:
        await user.press("2")
        await user.sees("line 19999")
        await user.press("enter")
        await user.sees("line 19999", r"[red]x[/b] \x1b[2J � 10%", "20%")
        with log.open("a") as file:
            file.write("fresh\n")
        await user.sees("fresh")
        await user.press("g")
        await user.sees("line 0 ", "at 0%")
        await user.press("pagedown")
        await user.no_longer_sees("line 0 ")
        await user.press("y")
        assert user.app.clipboard.startswith("line 0\nline 1\n")
        end = user.pane.job_log.stretch.end
        user.pane.job_log.scroll_by(10**5)
        await user.press("down")
        await user.until(lambda: user.pane.job_log.stretch.start == end)
        await user.press("up")
        await user.until(lambda: user.pane.job_log.stretch.end == end)
        await user.press("G")
        await user.sees("fresh")
        await user.press("escape")
        await user.sees("▶ running")


def test_stretches_cover_a_log_once_in_either_direction(queue):
    lines = [f"{n} {'é' * (n % 300)}" for n in range(1000)]
    queue.home.job_log(1).write_text("".join(f"{line}\n" for line in lines))
    forwards, backwards = [read_log_chunk(1, 0)], [read_log_chunk(1)]
    while forwards[-1].end < forwards[-1].size:
        forwards.append(read_log_chunk(1, forwards[-1].end))
    while backwards[0].start:
        backwards.insert(0, read_log_chunk(1, None, backwards[0].start))
    for stretches in (forwards, backwards):
        assert len(stretches) > 10 and [line for stretch in stretches for line in stretch.lines] == lines
