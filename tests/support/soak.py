"""Kills the queue's processes at random while it works, and then checks its books."""

import random
import time
from collections import Counter

from support.queues import kill, power_off, processes, until

STEPS = 4


def soak(bench, kills, seed):
    """Return how often each thing happened. The choices are seeded; where they land is up to the clock."""
    rng, queue = random.Random(seed), bench.queue
    names, ids, tally = [], [], Counter()

    def retry_failures():
        for job in queue.listing(None).jobs:
            if job.state == "failed":
                assert "given up after" in job.note
                tally["retries by hand"] += len(queue.retry([job.id]))

    while tally["kills"] < kills:
        retry_failures()
        while sum(job.is_active for job in queue.listing(None).jobs) < 4:
            name, needs = f"job{len(names)}", tuple(rng.sample(names[-3:], min(len(names), rng.randrange(3))))
            ids.append(
                bench.add(name, steps=STEPS, pause=0.03, needs=needs, priority=rng.choice([0, 1, 1, 1, 2]))
            )
            names.append(name)
        time.sleep(rng.uniform(0, 0.9))
        role = rng.choice(
            ["job_main", "job_main", "job_main", "worker", "worker", "supervisor", "everything"]
        )
        victims = processes(queue.home, role.replace("everything", ""))
        power_off(queue.home) if role == "everything" else kill(victims)
        tally.update(["kills", f"kills of {role}"] * bool(victims))

    until(lambda: retry_failures() or not queue.listing(None).jobs)
    jobs = queue.listing().jobs
    assert sorted((job.id, job.title, job.state) for job in jobs) == [
        (k, n, "done") for k, n in zip(ids, names, strict=True)
    ]
    assert all(bench.result(name) == list(range(STEPS)) for name in names)
    assert set(bench.starts()) == set(names)  # which also checks that none overlapped or ran before its needs
    until(lambda: not processes(queue.home))
    return tally + Counter({"jobs": len(jobs), "starts": len(bench.starts())})
