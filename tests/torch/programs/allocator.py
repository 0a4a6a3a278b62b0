"""Makes large shared storages without end, in a forked child."""

import json
import os

import torch

if os.fork() == 0:
    print(json.dumps(os.getpid()), flush=True)
    while True:
        torch.UntypedStorage._new_shared(128 << 20)
os.wait()
