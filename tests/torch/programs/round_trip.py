"""Passes tensors both ways through queues: round_trip.py METHOD [STRATEGY]."""

import json
import sys

import torch
import torch.multiprocessing as mp

if len(sys.argv) > 2:
    mp.set_sharing_strategy(sys.argv[2])


def work(requests: mp.Queue, replies: mp.Queue) -> None:
    for tensor in iter(requests.get, None):
        tensor += 1
        replies.put(tensor * 2)


def main() -> None:
    context = mp.get_context(sys.argv[1])
    requests, replies = context.Queue(), context.Queue()
    worker = context.Process(target=work, args=(requests, replies))
    worker.start()
    for length in range(0, 50_000, 1000):
        tensor = torch.arange(length)
        requests.put(tensor)
        assert torch.equal(replies.get(), (torch.arange(length) + 1) * 2)
        assert torch.equal(tensor, torch.arange(length) + 1), "the storage is not shared"
    print(json.dumps(mp.get_sharing_strategy()), flush=True)
    input()
    requests.put(None)
    worker.join()
    assert worker.exitcode == 0


if __name__ == "__main__":
    main()
