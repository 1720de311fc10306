"""A frame in any of its forms, as the phasors that the sensor received."""

import math
from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from underglass.camera.depth import TofCamera
from underglass.camera.samples import clipped_amplitudes, demodulate
from underglass.compile.depth.light import Phasor
from underglass.compile.depth.windows import alternate_columns
from underglass.contract import RawSensor
from underglass.limits import MAX_DEPTH_METRES
from underglass.phase import Planes, ambiguity_range, below, ceiling, turned

SHORTEST_PERIOD = 4.0
"""Metres. Depth becomes a phase with this period, doubled until nothing in the frame wraps."""
_HEADROOM = 1.05


class Arrival(NamedTuple):
    phasors: list[Phasor]
    """For each frequency, (H, W) counts, 0 where invalid."""
    frequencies_hz: tuple[Any, ...]
    valid: Planes
    saturated: Planes
    imbalances: list[Planes]
    """For each frequency, if there are raw samples: (raw0 + raw2 - raw1 - raw3) / 2."""
    depth: Planes = None
    """A camera's own, in radial metres where its lens is known."""
    network_hz: Any = None
    """For that depth: a frequency that is low enough to hold it."""
    ray_lengths: Planes = None
    """What Z depth was multiplied by, if it was."""


def arrival(camera: TofCamera, arrays: Mapping[str, Planes]) -> Arrival:
    if camera.sensor:
        return _of_samples(arrays["raw"], camera.sensor)
    if not camera.phases:
        return _of_depth(camera, arrays)
    rows = camera.phases * camera.height
    real, imaginary = alternate_columns(arrays["phasors"].reshape(rows, 2 * camera.width))
    imbalance = arrays["imbalance"].reshape(rows, camera.width)
    spans = [np.s_[top : top + camera.height, :] for top in range(0, rows, camera.height)]
    return Arrival(
        [Phasor(real[span], imaginary[span]) for span in spans],
        camera.frequencies_hz or (arrays["frequency_hz"],),
        arrays["valid"].astype(np.float32),
        arrays["clipped"].astype(np.float32),
        [imbalance[span] for span in spans],
    )


def _of_samples(raw: Planes, sensor: RawSensor) -> Arrival:
    dtype = np.dtype(sensor.dtype)
    parts = [demodulate(x, ceiling(dtype, sensor.saturation), dtype.kind == "f") for x in raw]
    valid = reduce(np.multiply, (x.valid for x in parts))
    convention = sensor.phase_sign, sensor.phase_offset_rad
    return Arrival(
        [Phasor(*turned(x.real, x.imaginary, *convention)).times(valid) for x in parts],
        sensor.frequencies_hz,
        valid,
        reduce(np.maximum, (x.clipped for x in parts)),
        [x.imbalance for x in parts],
    )


def _of_depth(camera: TofCamera, arrays: Mapping[str, Planes]) -> Arrival:
    counts, amplitude = arrays["camera_depth"], arrays["camera_amplitude"]
    saturated = clipped_amplitudes(amplitude, arrays["saturation"])
    depth, lengths = counts * arrays["unit"], None
    is_measured = (counts > 0) & (counts < ceiling(np.dtype(camera.depth_type), None))
    is_valid = is_measured & (depth < MAX_DEPTH_METRES) & (amplitude > 0) & (saturated < 1)
    depth, amplitude = (np.where(is_valid, x, np.float32(0)) for x in (depth, amplitude))
    valid = is_valid.astype(np.float32)
    if camera.lens:
        lengths = camera.lens.ray_lengths(camera.width, camera.height)
        valid, lengths = valid * np.isfinite(lengths), np.nan_to_num(lengths, nan=1)
        depth, amplitude = depth * lengths * valid, amplitude * valid
    panel = camera.calibration
    own_hz = panel.frequencies_hz[camera.indices[0]] if panel else arrays["frequency_hz"]
    network_hz = _frequency_to_hold(depth.max(), own_hz, panel is not None)
    hertz = own_hz if panel else network_hz
    phasor = Phasor.polar(depth, ambiguity_range(hertz)).times(amplitude)
    return Arrival([phasor], (hertz,), valid, saturated, [], depth, network_hz, lengths)


def _frequency_to_hold(farthest: Planes, own_hz: Any, is_calibrated: bool) -> Planes:
    """`own_hz` is the camera's, or 0 if its depth does not wrap at one."""
    turns = farthest * own_hz * (1 / ambiguity_range(1))
    # A camera with one frequency wraps, and so does its noise: its own phase shows that best.
    is_wrapped = below(0, turns) * below(turns, 1.001)
    if is_calibrated:  # It may add up to half a turn.
        farthest = farthest + ambiguity_range(own_hz) / 2
    periods = np.maximum(farthest * (_HEADROOM / SHORTEST_PERIOD), 1)
    doublings = np.ceil(np.log(periods) * (1 / math.log(2)))
    low_hz = ambiguity_range(SHORTEST_PERIOD) / np.rint(np.exp(doublings * math.log(2)))
    return is_wrapped * own_hz + (1 - is_wrapped) * low_hz
