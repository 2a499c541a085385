"""Runs a study's jobs in order, with a progress bar and the time left."""

import time

from rich.progress import BarColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bar

from shamrun.app.cli.console import err, say
from shamrun.engine.progress import Progress
from shamrun.engine.study.folder import Study
from shamrun.engine.study.inventory import take_inventory
from shamrun.engine.study.plan import plan


def finish(study: Study) -> None:
    jobs = plan(take_inventory(study.path, study.pinned))
    if not jobs:
        return
    from shamrun.engine.jobs import execute

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeRemainingColumn()
    with Bar(*columns, console=err, transient=True, speed_estimate_period=3600) as bar:
        task = bar.add_task("", total=sum(job.units for job in jobs))

        class Shown(Progress):
            behind = 0

            def report(self, done: int, total: int) -> None:
                bar.update(task, completed=self.behind + done)

        progress = Shown()
        for number, job in enumerate(jobs, 1):
            began = time.monotonic()
            bar.update(task, description=f"job {number}/{len(jobs)}: {job}")
            execute(study, job, progress)
            progress.behind += job.units
            left = bar.tasks[0].time_remaining
            took = f"{time.monotonic() - began:.0f} s"
            say(f"[{number}/{len(jobs)}] {job} took {took}" + (f"; {left / 60:.0f} min left" if left else ""))
