"""Measures a process of either side: with a stopwatch on a real GPU, and with a meter on a simulated one."""

import time
from collections import Counter
from contextlib import contextmanager
from functools import partial, wraps

import torch


class Stopwatch:
    """Real time on a real GPU."""

    def read(self):
        torch.cuda.synchronize()
        return Counter(seconds=time.perf_counter())

    @contextmanager
    def paused(self):
        """Around the benchmark's own work, which on a real GPU is too little to matter."""
        yield


class Meter:
    """Counts a process's work on the simulated GPU, and keeps two clocks: the host's and the GPU's.

    The host's clock runs in real time, less the time spent in the simulator. A kernel starts when it has
    been launched and the GPU is free, and lasts as long as the roofline says. Whenever the program waits
    for the GPU, the host's clock jumps to the GPU's. So work overlaps where it would on a real GPU.
    """

    def __init__(self, card):
        from benchmarks.gpu_study import roofline
        from simulated_gpu.cards import counter

        self._model, self._roofline = roofline, roofline.ROOFLINES[card]
        self._launches, self._waits = counter("launches"), counter("waits")
        self._seen_launches, self._seen_waits = self._launches.value, self._waits.value
        self._totals, self._host, self._card = Counter(), 0.0, 0.0
        self._is_running, self._since, self._dispatch_seconds = True, time.perf_counter(), 0.0
        self._batch, self._is_inside_kernel, self._last_step = roofline.DecodeBatch(0, 0, 0), False, None
        self._watch_torch()
        self._watch_triton()
        self._watch_vllm()
        self._calibrate()

    def read(self):
        self._switch(self._is_running)
        self._host = max(self._host, self._card)
        return Counter(self._totals, seconds=self._host)

    @contextmanager
    def paused(self):
        was_running = self._switch(False)
        try:
            with torch._C._DisableTorchDispatch():
                yield
        finally:
            self._switch(was_running)

    def _switch(self, is_running):
        """Start or stop the host's clock. Return whether it was running."""
        now, was_running = time.perf_counter(), self._is_running
        if was_running:
            self._spend(now - self._since)
        self._is_running, self._since = is_running, now
        return was_running

    def _spend(self, seconds):
        self._host += seconds
        self._totals["host_seconds"] += seconds

    def _new_launches(self):
        count, self._seen_launches = self._launches.value - self._seen_launches, self._launches.value
        self._totals["launches"] += count
        self._spend(count * self._model.LAUNCH_SECONDS)
        return count

    def _launched(self, work):
        from simulated_gpu import graphs

        graphs.run(partial(self._run_on_card, work, self._new_launches()))
        if self._waits.value != self._seen_waits:
            self._seen_waits, self._host = self._waits.value, max(self._host, self._card)

    def _run_on_card(self, work, kernels):
        work = work(self._batch) if callable(work) else work
        seconds = self._roofline.seconds(work) + kernels * self._model.KERNEL_SECONDS
        self._card = max(self._card, self._host) + seconds
        totals = self._totals
        totals["card_seconds"] += seconds
        totals["flops"] += work.flops
        totals["bytes"] += work.bytes

    def _watch_torch(self):
        from simulated_gpu import graphs
        from simulated_gpu.operations import SimulatedKernels, has_no_arithmetic

        dispatch, replay = SimulatedKernels.__torch_dispatch__, graphs.do_recorded_work

        def dispatch_paused(*arguments, **options):
            was_running = self._switch(False)
            self._spend(-self._dispatch_seconds if was_running else 0)
            try:
                return dispatch(*arguments, **options)
            finally:
                self._switch(was_running)

        def launch(_, operation, arguments, options):
            is_operation = hasattr(operation, "_schema")
            was_inside, self._is_inside_kernel = self._is_inside_kernel, is_operation
            self._switch(True)
            try:
                result = operation(*arguments, **options)
            finally:
                self._switch(False)
                self._is_inside_kernel = was_inside
            if (
                is_operation
                and not has_no_arithmetic(operation)
                and (self._launches.value != self._seen_launches or "copy" in operation._schema.name)
            ):
                self._launched(self._model.work_of(operation, arguments, options, result))
            elif self._waits.value != self._seen_waits:
                self._launched(self._model.Work())
            return result

        def replay_paused(graph):
            with self.paused():
                self._new_launches()
                replay(graph)

        SimulatedKernels.__torch_dispatch__, SimulatedKernels.launch = dispatch_paused, launch
        graphs.do_recorded_work = replay_paused

    def _watch_triton(self):
        """A Triton kernel is taken to read each floating-point tensor that it is given once."""
        from triton.runtime.jit import JITFunction

        run = JITFunction.run

        @wraps(run)
        def counted(kernel, *arguments, **options):
            result = run(kernel, *arguments, **options)
            if not self._is_inside_kernel:
                with self.paused():
                    floats = [a for a in arguments if isinstance(a, torch.Tensor) and a.is_floating_point()]
                    self._launched(self._model.Work(bytes=self._model.size(floats)))
            return result

        JITFunction.run = counted

    def _watch_vllm(self):
        from vllm.v1.worker.gpu.async_utils import AsyncOutput
        from vllm.v1.worker.gpu.model_runner import GPUModelRunner

        from simulated_gpu import dry_run

        prepare, start, collect = GPUModelRunner.prepare_inputs, AsyncOutput.__init__, AsyncOutput.get_output

        def note_batch(runner, *arguments, **options):
            batch = prepare(runner, *arguments, **options)
            with self.paused():
                new, old = batch.num_scheduled_tokens, batch.num_computed_tokens_np
                adapters = len(runner.lora_state.get_activate_loras(batch.req_ids))
                self._batch = self._model.DecodeBatch(
                    int((old + new).sum()), int((new * (old + new / 2)).sum()), adapters
                )
                if batch.has_prefill:
                    self._last_step = None
                elif self._last_step is None:
                    self._last_step = self._totals["launches"]
            return batch

        def note_start(output, *arguments, **options):
            start(output, *arguments, **options)
            output.ready_at = self._card
            if self._last_step is not None:
                self._totals["decode_steps"] += 1
                self._totals["decode_launches"] += self._totals["launches"] - self._last_step
                self._last_step = self._totals["launches"]

        def wait_for(output):
            self._switch(self._is_running)
            self._host = max(self._host, output.ready_at)
            return collect(output)

        GPUModelRunner.prepare_inputs, AsyncOutput.__init__ = note_batch, note_start
        AsyncOutput.get_output = wait_for
        dry_run.write_samples = self.paused()(dry_run.write_samples)

    def _calibrate(self):
        """Measure what it costs an operation to enter the simulator, which is then left out of host time."""
        tensor, count, measured = torch.ones(8, device="cuda"), 2000, []
        for _ in range(3):
            before = self.read()
            for _ in range(count):
                tensor + tensor
            metered = self.read()["host_seconds"] - before["host_seconds"]
            with self.paused():
                began = time.perf_counter()
                for _ in range(count):
                    tensor + tensor
                plain = time.perf_counter() - began
            self._seen_launches = self._launches.value
            measured.append((metered - plain) / count - self._model.LAUNCH_SECONDS)
        self._dispatch_seconds = max(0.0, min(measured))


def meter_for(card):
    """``card`` is the name of a simulated GPU, or "real"."""
    return Stopwatch() if card == "real" else Meter(card)


def between(before, after):
    return Counter({name: value - before[name] for name, value in after.items()})
