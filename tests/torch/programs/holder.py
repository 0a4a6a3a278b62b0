"""Holds a shared tensor until told to end, and reports its manager's socket."""

import json

import torch

tensor = torch.ones(1000).share_memory_()
print(json.dumps(tensor.untyped_storage()._share_filename_cpu_()[0].decode()), flush=True)
input()
