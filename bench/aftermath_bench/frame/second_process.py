"""The floor under any sidecar: a second process with the same kernels, where both ends spin on shared memory."""

import contextlib
import math
import subprocess
import tempfile
from collections.abc import Iterator

import numpy as np
import torch

from aftermath._remote.memory import cuda_block
from aftermath_bench.calls.processes import BIN
from aftermath_bench.case import Array

# As Mailbox in bench/calls/second_process.cc.
MAILBOX = np.dtype([("words", "u4", 6), ("cuda_handle", "u1", 64), ("rows", "f4", (8192, 7))])
ASKED, ANSWERED, IMAGES, HEAD_IS_ON_GPU, RUNS_ON_GPU, ROW_COUNT = range(6)
SPINS_BETWEEN_CHECKS = range(100_000)


class SecondProcess:
    def __init__(self, head: torch.Tensor, mailbox: Array, process: "subprocess.Popen[bytes]") -> None:
        self.head = head
        """Where the model must write."""
        self._words, self._rows, self._process = mailbox["words"][0].data, mailbox["rows"][0], process

    def detect(self) -> Array:
        """Waits for the model, and gives [K,7]: x1, y1, x2, y2, score, class and image."""
        if self.head.is_cuda:
            torch.cuda.current_stream().synchronize()
        words = self._words
        words[ASKED] = asked = words[ASKED] + 1
        while True:
            for _ in SPINS_BETWEEN_CHECKS:
                if words[ANSWERED] == asked:
                    return self._rows[: words[ROW_COUNT]]  # type: ignore[no-any-return]
            if self._process.poll() is not None:
                raise RuntimeError(f"the second process ended with status {self._process.returncode}")


@contextlib.contextmanager
def spinning(like: torch.Tensor, runs_on_gpu: bool) -> Iterator[SecondProcess]:
    """For FP32 heads of that shape and device. Without `runs_on_gpu`, it copies a head on the GPU to one core."""
    head_bytes = math.prod(like.shape) * 4
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        memory = np.asarray(
            np.memmap(file, np.uint8, "w+", shape=MAILBOX.itemsize + (0 if like.is_cuda else head_bytes))
        )
        mailbox = memory[: MAILBOX.itemsize].view(MAILBOX)
        mailbox["words"][0, [IMAGES, HEAD_IS_ON_GPU, RUNS_ON_GPU]] = len(like), like.is_cuda, runs_on_gpu
        if like.is_cuda:
            block = cuda_block(head_bytes, like.device.index)
            mailbox["cuda_handle"] = np.frombuffer(block.fields["cuda_handle"], np.uint8)
        head = block.memory if like.is_cuda else torch.from_numpy(memory[MAILBOX.itemsize :])
        with subprocess.Popen([BIN / "aftermath-calls", "--second-process", file.name]) as process:
            try:
                yield SecondProcess(head.view(torch.float32).view(like.shape), mailbox, process)
            finally:
                process.kill()
