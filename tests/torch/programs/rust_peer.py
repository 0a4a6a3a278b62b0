"""The PyTorch side of examples/torch_share.rs: doubles Rust's tensor, and sends one of its own."""

import os
import sys

import torch

size, name, socket = input().split(" ", 2)
storage = torch.UntypedStorage._new_shared_filename_cpu(
    os.fsencode(socket), name.encode(), int(size)
)
storage._shared_decref()  # The handle's reference, now that this process has its own.
theirs = torch.empty(0, dtype=torch.float32).set_(storage)
theirs *= 2

ours = torch.tensor([10.0, 20.0, 30.0, 40.0])
socket, name, size = ours.untyped_storage()._share_filename_cpu_()
ours.untyped_storage()._shared_incref()  # The reference that the handle stands for.
print(size, name.decode(), os.fsdecode(socket), flush=True)

sys.stdin.read()
assert ours.tolist() == [-10, -20, -30, -40], "Rust's change did not arrive"
del storage, theirs, ours  # Torch does not release what is left when the interpreter exits.
