"""Checkpoints: safetensors files whose header says how to rebuild the network."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from underglass import presets
from underglass.atomic import atomic_path
from underglass.errors import CalibrationError, ModelError, SettingError, reading
from underglass.model_file import CHECKSUM_KEY, METADATA_KEY, ModelInfo, reading_weights
from underglass_calibration.panel import PanelProfile
from underglass_train.architectures import create_network
from underglass_train.network import Network

__all__ = ["Checkpoint", "load_checkpoint", "save_checkpoint"]

CONFIG_KEY, LEAK_KEY, KERNEL_KEY = "config", "leak", "panel_kernel"
_LEAK_ARRAYS = "leak", "shot_noise", "read_noise"


class Checkpoint(NamedTuple):
    network: Network
    info: ModelInfo


def save_checkpoint(
    path: str | os.PathLike[str], network: Network, info: ModelInfo | None = None
) -> None:
    """Writes the network with its description, which defaults to `network.describe()`."""
    tensors = network.state_dict()
    if network.panel_kernel is not None:
        tensors[KERNEL_KEY] = torch.from_numpy(network.panel_kernel)
    header = {
        METADATA_KEY: (info or network.describe()).model_dump_json(),
        CONFIG_KEY: network.config.model_dump_json(),
        CHECKSUM_KEY: _checksum(tensors),
    }
    if network.lit_panel is not None:
        arrays = {name: getattr(network.lit_panel, name).tolist() for name in _LEAK_ARRAYS}
        header[LEAK_KEY] = json.dumps(arrays)
    write_tensors(path, tensors, header)


def load_checkpoint(checkpoint: str | os.PathLike[str]) -> Checkpoint:
    """Opens a preset by name, or a checkpoint file: on the CPU, in evaluation mode."""
    path = presets.checkpoint_path(checkpoint)
    with reading_weights(path):
        weights, header = read_tensors(path)
    if not {METADATA_KEY, CONFIG_KEY} <= header.keys():
        raise ModelError(
            f"{path} is not an underglass checkpoint; convert the authors' files with "
            "`underglass import`"
        )
    info = ModelInfo.parse(header[METADATA_KEY], path)
    try:
        network = create_network(info.architecture, json.loads(header[CONFIG_KEY]))
        if LEAK_KEY in header:
            network.lit_panel = PanelProfile(**json.loads(header[LEAK_KEY]))
    except (CalibrationError, SettingError, TypeError, ValueError) as error:
        raise ModelError(f"{path} describes no usable network: {error}") from error
    load_weights(network, {name: x for name, x in weights.items() if name != KERNEL_KEY}, path)
    if header.get(CHECKSUM_KEY) not in (None, _checksum(weights)):  # Version 1 had none.
        raise ModelError(
            f"{path} is damaged: its weights do not match their checksum; copy it again"
        )
    if KERNEL_KEY in weights:
        network.panel_kernel = weights[KERNEL_KEY].numpy()
    return Checkpoint(network.eval(), info)


def load_weights(network: Network, weights: Mapping[str, Tensor], origin: object) -> None:
    """Copies `weights` into the network, or names the first one that does not fit it."""
    expected = network.state_dict()
    for name in sorted(expected.keys() | weights.keys()):
        if name not in weights:
            fault = "is missing"
        elif name not in expected:
            fault = "has no place in the network"
        elif weights[name].shape != expected[name].shape:
            fault = f"is {tuple(weights[name].shape)}, not {tuple(expected[name].shape)}"
        elif not weights[name].isfinite().all():
            fault = "is not finite"
        else:
            continue
        raise ModelError(f"{origin} does not fit {network.architecture}: the weight {name} {fault}")
    network.load_state_dict(weights)


def write_tensors(
    path: str | os.PathLike[str], tensors: Mapping[str, Tensor], header: dict[str, str]
) -> None:
    """Writes a safetensors file atomically, from tensors on any device and in any layout."""
    packed = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with atomic_path(path) as partial:
        partial.write_bytes(safetensors.torch.save(packed, header))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors and the header of a safetensors file."""
    try:
        with reading(path, ModelError), safe_open(path, framework="pt") as file:
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}, file.metadata() or {}
    except SafetensorError as error:
        raise ModelError(
            f"{path} is damaged or is not a safetensors file; `underglass train` and "
            "`underglass import` write checkpoints"
        ) from error


def _checksum(weights: Mapping[str, Tensor]) -> str:
    ordered = (weights[name].detach().cpu().numpy().tobytes() for name in sorted(weights))
    return hashlib.sha256(b"".join(ordered)).hexdigest()
