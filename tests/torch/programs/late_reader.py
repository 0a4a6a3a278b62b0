"""Reads a tensor, when told to, whose sender has exited: late_reader.py METHOD."""

import json
import sys

import torch
import torch.multiprocessing as mp


def send(queue: mp.SimpleQueue) -> None:
    queue.put(torch.arange(1000))


def main() -> None:
    context = mp.get_context(sys.argv[1])
    queue = context.SimpleQueue()
    sender = context.Process(target=send, args=(queue,))
    sender.start()
    sender.join()
    print(json.dumps(sender.exitcode), flush=True)
    input()
    assert torch.equal(queue.get(), torch.arange(1000))


if __name__ == "__main__":
    main()
