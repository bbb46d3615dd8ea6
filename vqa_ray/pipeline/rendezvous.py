"""Keeps DDP's rendezvous on loopback when Ray is. Left alone, torch listens on every interface."""

import socket
from importlib import import_module
from typing import Any

from ray.train.torch.config import TorchConfig, _TorchBackend
from torch.distributed import TCPStore


class ConfinedTorchConfig(TorchConfig):
    @property
    def backend_cls(self) -> type:
        return ConfinedBackend


class ConfinedBackend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:
        worker_group.execute(_replace_store)
        super().on_start(worker_group, backend_config)


def _replace_store() -> None:
    vars(import_module("torch.distributed.rendezvous"))["TCPStore"] = _store


def _store(host_name: str, port: int, is_master: bool = False, **options: Any) -> TCPStore:
    if is_master and host_name == "127.0.0.1":
        options["master_listen_fd"] = socket.create_server((host_name, port)).detach()
    return TCPStore(host_name, port, is_master=is_master, **options)
