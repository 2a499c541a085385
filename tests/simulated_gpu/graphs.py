"""CUDA graphs on the simulated card.

As on a real card, work that is captured does not happen. It happens at each replay, on whatever lies at the
captured addresses by then.
"""

import torch

_captured = None


def run(work):
    """Do a kernel's work now or, during a capture, at each replay."""
    if _captured is None:
        work()
    else:
        _captured.append(work)


def is_capturing():
    return _captured is not None


def do_recorded_work(graph):
    with torch._C._DisableTorchDispatch():
        for work in graph.recorded_work:
            work()


def install():
    graph = torch.cuda.CUDAGraph
    begin, end, replay = graph.capture_begin, graph.capture_end, graph.replay

    def begin_recording(self, *arguments, **options):
        global _captured
        begin(self, *arguments, **options)
        _captured = self.recorded_work = []

    def end_recording(self, *arguments, **options):
        global _captured
        _captured = None
        end(self, *arguments, **options)

    def replay_recording(self):
        replay(self)
        do_recorded_work(self)

    graph.capture_begin, graph.capture_end, graph.replay = begin_recording, end_recording, replay_recording
