"""USB and other V4L2 cameras, through OpenCV."""

import math
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from underglass.camera.state import CameraState, is_level
from underglass.errors import SettingError, SourceError
from underglass.sources.driver import Calibrated, Driver, Mode
from underglass.sources.v4l2_format import DriverFormat
from underglass.streams.source import IDLE, SourceInfo

DEVICES = Path("/dev")
# One failed read is a torn USB transfer; this many are an unplugged camera.
_MAX_FAILURES_IN_A_ROW = 10
_CONTROLS = {"gain": cv2.CAP_PROP_GAIN, "exposure": cv2.CAP_PROP_EXPOSURE}
_AUTOMATIC = (0, 3)
"""V4L2_EXPOSURE_AUTO and V4L2_EXPOSURE_APERTURE_PRIORITY."""


class Webcam(Driver):
    def __init__(self, name: str, mode: Mode) -> None:
        if sys.platform == "linux":
            name = str(DEVICES / f"video{int(name)}") if name.isdigit() else name
            _check_device(Path(name))
            self._capture = cv2.VideoCapture(name, cv2.CAP_V4L2)
        else:
            self._capture = cv2.VideoCapture(int(name) if name.isdigit() else name)
            name = f"camera {name}"
        if not self._capture.isOpened():
            raise SourceError(
                f"cannot open {name}; close any program that uses it, or, for a Jetson's CSI "
                "camera, use csi://0"
            )
        self._scales: dict[str, Callable[[float], float]] = {}
        self._multiples = dict.fromkeys(_CONTROLS, 1.0)
        self._ask_for(mode)
        self._format = DriverFormat.of(Path(name)) if sys.platform == "linux" else None
        if self._format:
            self._capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)
        rate = max(self._capture.get(cv2.CAP_PROP_FPS), 0) or None
        self.info = SourceInfo(name, "rgb", rate, transfer="srgb")
        self._compare_with(mode)

    def __iter__(self) -> Iterator[Any]:
        failures = 0
        while failures < _MAX_FAILURES_IN_A_ROW:
            rgb = self._read()
            failures = failures + 1 if rgb is None else 0
            yield IDLE if rgb is None else self._labelled(rgb)
        raise SourceError(f"{self.info.name} stopped giving frames; check its cable")

    def close(self) -> None:
        self._capture.release()

    def report_state(self, calibrated: Calibrated) -> None:
        for name, told in calibrated.items():
            scale = _scale_of(name, told)
            if self._capture.get(_CONTROLS[name]) < 0:
                raise SourceError(f"{self.info.name} does not report its {name}; leave it out")
            if scale is not None:
                self._scales[name] = scale
        self.info = replace(self.info, reports=tuple(self._scales))

    def _read(self) -> Any:
        succeeded, frame = self._capture.read()
        if not succeeded:
            return None
        if self._format:
            return self._format.to_rgb(np.asarray(frame, np.uint8))
        return cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)

    def _labelled(self, frame: Any) -> Any:
        if not self._scales:
            return frame
        arrived, multiples = time.monotonic(), self._multiples
        for name, scale in self._scales.items():
            # A control's read can fail, as a frame's can. Its last value then stands.
            if (value := self._capture.get(_CONTROLS[name])) >= 0 and (multiple := scale(value)):
                multiples[name] = multiple
        # Under automatic exposure, many drivers go on giving the last manual values.
        if self._capture.get(cv2.CAP_PROP_AUTO_EXPOSURE) in _AUTOMATIC:
            return frame, arrived, CameraState()
        return frame, arrived, CameraState(multiples["gain"], multiples["exposure"])

    def _ask_for(self, mode: Mode) -> None:
        if mode.size is not None:
            # Uncompressed frames above 640x480 do not fit through USB 2 at 30 fps.
            if mode.size[0] * mode.size[1] > 640 * 480:
                self._capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
            self._capture.set(cv2.CAP_PROP_FRAME_WIDTH, mode.size[0])
            self._capture.set(cv2.CAP_PROP_FRAME_HEIGHT, mode.size[1])
        if mode.rate is not None:
            self._capture.set(cv2.CAP_PROP_FPS, mode.rate)

    def _compare_with(self, asked: Mode) -> None:
        """A camera takes the nearest mode that it has, without a word."""
        sides = (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT)
        size, rate = tuple(round(self._capture.get(side) or 0) for side in sides), self.info.rate
        is_other_size = asked.size and tuple(asked.size) != size
        is_other_rate = asked.rate and rate and not math.isclose(asked.rate, rate, rel_tol=0.01)
        if is_other_size or is_other_rate:
            warnings.warn(
                f"{self.info.name} was asked for {_in_words(asked.size, asked.rate)}, but gives "
                f"{_in_words(size, rate)}; `v4l2-ctl --list-formats-ext` lists its modes",
                stacklevel=5,
            )


def _scale_of(name: str, told: Any) -> Callable[[float], float] | None:
    """From a control's value to a multiple of the calibration's, where that can be known."""
    if name in _CONTROLS and isinstance(told, Mapping):
        if len(told) > 1 and all(is_level(x) and is_level(y) and y for x, y in told.items()):
            values, multiples = np.array(sorted(told.items()), float).T
            return lambda value: float(np.exp(np.interp(value, values, np.log(multiples))))
    elif name == "exposure" and is_level(told) and told:
        return lambda value: value / told
    elif name == "gain" and is_level(told):
        warnings.warn(
            "a V4L2 gain has no unit, so the model is left to judge the noise; to tell it, give "
            "the multiple that each value stands for, as in {'gain': {0: 1, 32: 2, 64: 4}}",
            stacklevel=4,
        )
        return None
    raise SettingError(
        f"the calibrated {name} is {told!r}; give the exposure, over 0, as `v4l2-ctl --list-ctrls` "
        "showed it, or the gain as its values' multiples, such as {0: 1, 32: 2}"
    )


def _in_words(size: tuple[int, ...] | None, rate: float | None) -> str:
    words = ["x".join(map(str, size or ())), f"{rate:g} fps" if rate else ""]
    return " at ".join(filter(None, words))


def _check_device(device: Path) -> None:
    """OpenCV gives no reason for a failure."""
    if not device.exists():
        found = ", ".join(sorted(map(str, DEVICES.glob("video*"))))
        raise SourceError(
            f"there is no camera at {device}; " + (f"try {found}" if found else "plug one in")
        )
    if not os.access(device, os.R_OK | os.W_OK):
        raise SourceError(f"no permission to open {device}; add your user to the group `video`")
