"""Any frame as calibrated phasors, which is the one form that the networks take."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from underglass.camera.depth import TofCamera
from underglass.compile.depth.arrivals import arrival
from underglass.compile.depth.crosstalk import Drift
from underglass.compile.depth.light import Light, Phasor, noise_variance
from underglass.compile.depth.memory import Memory
from underglass.compile.depth.motion import accumulated, is_torn
from underglass.compile.depth.stray import without_stray_light
from underglass.compile.depth.windows import Knots
from underglass.phase import Planes, ambiguity_range, centred, to_turns, unwrap


@dataclass(frozen=True, eq=False)
class Measurement:
    phasors: list[Phasor]
    """For each frequency, (H, W) counts, 0 where invalid."""
    frequencies_hz: tuple[Any, ...]
    """The sensor's, or for a camera's depth, one that is low enough to hold it."""
    valid: Planes
    """(H, W): 1 or 0."""
    saturated: Planes
    lights: list[Light]
    """In counts, at the frequencies at which a panel acts."""
    is_checked: bool
    """False for a model that does not give its noise. Its results stay as they were released."""
    certainty: Planes
    """From 0 to 1: whether the crosstalk's strength was measured."""
    drift: Drift
    ray_lengths: Planes | None
    """What Z depth was multiplied by, if it was."""

    @classmethod
    def read(
        cls,
        camera: TofCamera,
        arrays: Mapping[str, Planes],
        memory: Memory | None = None,
        *,
        is_checked: bool = True,
    ) -> "Measurement":
        """With no `memory`, the frame stands alone."""
        frame, knots = arrival(camera, arrays), Knots(camera.height, camera.width)
        noises = [noise_variance(each, frame.valid, knots) for each in frame.phasors]
        lights = [
            Light(ambiguity_range(hertz), phasor, knots.spread(noise))
            for hertz, phasor, noise in zip(
                frame.frequencies_hz, frame.phasors, noises, strict=True
            )
        ]
        valid, certainty, drift = frame.valid, 0, Drift(0, 0)
        if is_checked and frame.imbalances:
            pairs = zip(frame.imbalances, lights, strict=True)
            torn = reduce(np.maximum, (is_torn(x, y.scene, y.variance, valid) for x, y in pairs))
            valid = valid * (1 - torn)
        if camera.calibration:
            lights, certainty, drift = without_stray_light(
                lights, noises, frame, camera, arrays, memory
            )
        lights = [light.within(valid) for light in lights]
        scenes, hertz = [light.scene for light in lights], frame.frequencies_hz
        if memory:
            lights, frames = accumulated(lights, valid, knots, memory)
            # The network takes noise to be even, and a pixel's modulus to say how far to trust it.
            weight = np.sqrt(frames)
            scenes = [light.scene.times(weight) for light in lights]
        if frame.depth is not None:
            if camera.calibration:
                scenes = [_at_frequency(scenes[0], frame.depth, lights[0].period, frame.network_hz)]
            hertz = (frame.network_hz,)
        return cls(
            scenes,
            hertz,
            valid,
            frame.saturated,
            lights,
            is_checked,
            certainty,
            drift,
            frame.ray_lengths,
        )

    def unwrap(self) -> Planes:
        """(H, W) metres straight from the phasors, with no restoration."""
        turns = [to_turns(*planes) for planes in self.phasors]
        return self.as_given(unwrap(turns, self.frequencies_hz)[0])

    def as_given(self, ranges: Planes) -> Planes:
        """Back in the frame's own geometry."""
        return ranges if self.ray_lengths is None else ranges / self.ray_lengths


def _at_frequency(scene: Phasor, depth: Planes, period: float, hertz: Planes) -> Phasor:
    """A corrected phasor, in the wrap that is nearest to the camera's own depth."""
    depth = depth + centred(to_turns(*scene) - depth * (1 / period)) * period
    return Phasor.polar(depth, ambiguity_range(hertz)).times(np.sqrt(scene.energy()))
