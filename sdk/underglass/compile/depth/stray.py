"""Takes a panel's light away, and keeps account of how much that was and of what is left."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from underglass.camera.depth import TofCamera
from underglass.compile.depth.arrivals import Arrival
from underglass.compile.depth.crosstalk import DRIFT, Drift, Sample, sighted, tracked
from underglass.compile.depth.light import POOL, TINY, Light, Phasor, Stray
from underglass.compile.depth.memory import Memory
from underglass.compile.depth.panel import without_panel
from underglass.compile.depth.windows import (
    KNOT_PIXELS,
    Knots,
    convolved,
    enlarged,
    window_sum,
)
from underglass.phase import Floats, Phasors, Planes, below

_LEAST_VALID_SHARE = 0.9
# Clipped pixels are not equally bright, so glare may be this many times what their mean gives.
_GLARE_MARGIN = 2.0
# Clipped light shows in the pixels beside it, so it is at most this many times the brightest.
_MOST_OVER_BRIGHTEST = 10.0


def without_stray_light(
    received: Sequence[Light],
    noises: Sequence[Planes],
    frame: Arrival,
    camera: TofCamera,
    settings: Mapping[str, Planes],
    memory: Memory | None,
) -> tuple[list[Light], Planes, Drift]:
    """The scene's own light, how certain the crosstalk's strength is, and how far it may be off.

    `noises` are the variances at the knots.
    """
    panel, knots, valid = camera.calibration, Knots(camera.height, camera.width), frame.valid
    assert panel is not None
    is_given = below(0, settings["exposure"])
    exposure = settings["exposure"] + (1 - is_given)
    planes = np.stack([np.stack(list(light.scene)) for light in received])
    scenes = without_panel(planes, valid, panel, camera.indices, exposure)
    blank = np.zeros((len(received), 2, *valid.shape), np.float32)
    leaks = without_panel(blank, np.ones(valid.shape, np.float32), panel, camera.indices, -1)
    share = knots.of_pixels(valid)
    per_share = 1 / np.maximum(share, 1e-6)

    lights, samples = [], []
    for light, noise, found, leak, index in zip(
        received, noises, scenes, leaks.astype(np.float32), camera.indices, strict=True
    ):
        scene, crosstalk = Phasor(*found), panel.crosstalk[index]
        passed = light.scene.minus(Phasor(crosstalk.real, crosstalk.imag).times(exposure))
        scatter, glare = passed.times(valid).minus(scene), share * 0
        if panel.kernel is not None:
            scatter = scatter.minus(_blur(scene, valid, panel.kernel[index]))
            inverse = panel.inverse[index]
            glare = _glare(passed, frame, _spread_by(inverse, panel.kernel.shape[-1]), knots)
            gains = (_noise_gain(inverse, side) for side in (1, 2 * POOL))
            light = replace(light, pixel_gain=next(gains), pooled_gain=next(gains))
        stray = Stray(Phasor(*leak), scatter, enlarged(knots.spread(glare), valid.shape))
        lights.append(replace(light, scene=scene, stray=stray))
        samples.append(
            Sample(
                scene.map(knots.of_pixels).times(per_share),
                stray.crosstalk.map(knots.of_pixels).times(exposure),
                noise * knots.variance_share,
                scatter.map(knots.of_pixels).energy() * DRIFT**2 + glare * glare,
            )
        )
    # For a calibration that states no exposure, 1 is also what stands where nobody has told one.
    is_told = is_given if camera.follows_exposure else below(0, np.abs(exposure - 1))
    shown = sighted(samples, below(_LEAST_VALID_SHARE, share), is_told)
    exposure_us = settings.get("exposure_us", is_told * 0)
    gain, certainty, drift = tracked(shown, is_given, is_told, exposure_us, memory)
    return [_with_crosstalk(light, exposure, gain) for light in lights], certainty, drift


def _with_crosstalk(light: Light, exposure: Planes, gain: Planes) -> Light:
    assert light.stray is not None
    leak = light.stray.crosstalk
    scene = light.scene.minus(leak.times(exposure * (gain - 1)))
    stray = light.stray._replace(crosstalk=leak.times(exposure * gain))
    return replace(light, scene=scene, stray=stray)


def _blur(scene: Phasor, valid: Planes, kernel: Phasors) -> Phasor:
    """What a pixel exchanges with the eight beside it. That is the lens's, and never drifts."""
    middle = len(kernel) // 2
    core = np.pad(kernel.real, 1)[middle : middle + 3, middle : middle + 3]
    weight, count = float(core[::2].sum() + core[:, ::2].sum()) / 12, window_sum(valid, 3)
    return Phasor(*(window_sum(plane, 3) - count * plane for plane in scene)).times(weight)


def _glare(passed: Phasor, frame: Arrival, kernel: Floats, knots: Knots) -> Planes:
    """At the knots. How bright the clipped pixels are is read from the light around them."""
    reach = convolved(knots.of_pixels(frame.saturated), kernel)
    modulus = np.sqrt(passed.energy()) * frame.valid
    expected = np.maximum((knots.of_pixels(frame.valid) * reach * reach).mean(), TINY)
    brightness = (knots.of_pixels(modulus) * reach).mean() / expected * _GLARE_MARGIN
    return reach * np.minimum(brightness, modulus.max() * _MOST_OVER_BRIGHTEST)


def _spread_by(inverse: Phasors, side: int) -> Floats:
    """From knot to knot: the share of an error in one pixel that the inverse puts on others."""
    taps = np.abs(np.fft.ifft2(inverse))
    taps[0, 0] = 0
    radius = side // 2 // KNOT_PIXELS + 1
    places = np.arange(-radius, radius + 1)[:, None]
    rows, columns = (
        np.maximum(1 - np.abs(np.fft.fftfreq(n, 1 / n) / KNOT_PIXELS - places), 0)
        for n in taps.shape
    )
    # What a pixel's own blur puts beside it is no measure of what lands further away.
    taps[np.ix_(*[[-1, 0, 1]] * 2)] *= 0.1
    return (rows @ taps @ columns.T).astype(np.float32)


def _noise_gain(inverse: Phasors, side: int) -> float:
    """What the inverse multiplies the variance of white noise by, in the sum of a window."""
    window = np.abs(np.fft.fft2(np.ones((side, side)), inverse.shape)) ** 2
    return float((np.abs(inverse) ** 2 * window).sum() / window.sum())
