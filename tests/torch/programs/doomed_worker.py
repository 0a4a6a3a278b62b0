"""A worker keeps, shares and sends a tensor, then awaits a kill: doomed_worker.py METHOD."""

import json
import os
import signal
import sys

import torch
import torch.multiprocessing as mp


def work(queue: mp.SimpleQueue) -> None:
    private, shared, unread = (torch.full((1 << 20,), n).share_memory_() for n in range(3))
    queue.put(shared)
    queue.put(unread)
    names = [
        t.untyped_storage()._share_filename_cpu_()[1].decode() for t in (private, shared, unread)
    ]
    print(json.dumps([os.getpid(), *names]), flush=True)
    signal.pause()


def main() -> None:
    # A forked worker inherits this mapping, and the connection that it causes.
    own = torch.full((1024,), 7).share_memory_()
    context = mp.get_context(sys.argv[1])
    queue = context.SimpleQueue()
    worker = context.Process(target=work, args=(queue,))
    worker.start()
    shared = queue.get()
    worker.join()
    input()
    assert own.eq(7).all() and shared.eq(1).all() and queue.get().eq(2).all()


if __name__ == "__main__":
    main()
