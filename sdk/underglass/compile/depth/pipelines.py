"""For each kind of ToF graph, its inputs from a measurement and depth from its outputs.

It runs on arrays, or is traced into the graph: see whole.py.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from underglass.compile.depth.light import Phasor
from underglass.compile.depth.measurement import Measurement
from underglass.compile.depth.surfaces import keep_surfaces
from underglass.contract import PHASORS, RANGES, Contract, units
from underglass.errors import FrameError, ModelError
from underglass.phase import Planes, ambiguity_range, below, to_turns, unwrap, wrap_margin

if TYPE_CHECKING:
    from underglass.model_file import ModelInfo

Runs = Sequence[Mapping[str, Planes]]

# In simulation, this many expected errors leave 1% of pure noise known; none leaves half of it.
_DOUBT_SCALES = 2.0
_DARK = 1e-12
_EXACT_METRES = 1e-4


class Reading(NamedTuple):
    """Each is (H, W), or a number."""

    depth: Planes
    """In metres."""
    error: Planes
    """In metres: the scale of a Laplace distribution."""
    trust: Planes
    """From 0 to 1: the chance that the error is of that distribution."""


class Pipeline(ABC):
    contract: ClassVar[Contract]
    """It runs any model whose ports have these names and units."""
    min_confidence: ClassVar[float] = 0.45
    """Below this, depth is unknown unless the user says otherwise. Real errors have longer tails
    than the predicted ones: at this level, 3 in 4 simulated pixels are within the tolerance."""

    @abstractmethod
    def inputs(self, measurement: Measurement) -> list[dict[str, Planes]]:
        """The network's inputs, for each time that it must run."""

    @abstractmethod
    def read(self, measurement: Measurement, runs: Runs, is_guided: Planes) -> Reading:
        """From the outputs of those runs."""


class PhasorPipeline(Pipeline):
    """Restores each frequency alone, and unwraps afterwards, when the phases are clean."""

    contract = PHASORS

    def inputs(self, measurement: Measurement) -> list[dict[str, Planes]]:
        return [{"phasor": planes.stacked()} for planes in measurement.phasors]

    def read(self, measurement: Measurement, runs: Runs, is_guided: Planes) -> Reading:
        frequencies, valid = measurement.frequencies_hz, measurement.valid
        periods = [ambiguity_range(hertz) for hertz in frequencies]
        turns, errors, trust = [], [], []
        for planes, run, period in zip(measurement.phasors, runs, periods, strict=True):
            # The error is the scale of a Laplace distribution.
            turn, error = to_turns(*Phasor.unstacked(run["restored"])), _in_turns(run["log_error"])
            if "log_noise" in run:
                turn, error, is_kept = keep_surfaces(
                    to_turns(*planes), turn, error, _in_turns(run["log_noise"]), valid, period,
                    is_guided,
                )  # fmt: skip
                trust.append(is_kept)
            turns.append(turn)
            errors.append(error)
        # Two frequencies' errors are far from independent, at edges above all, so the mean of
        # their scales stands for the result's.
        shares = (error * (x / len(periods)) for error, x in zip(errors, periods, strict=True))
        expected = reduce(np.add, shares)
        if len(periods) == 1:
            depth = turns[0] * periods[0]
        else:
            depth, misfit = unwrap(turns, frequencies)
            trust.append(_trust_in_wraps(measurement, depth, misfit, errors))
        return Reading(depth, expected, reduce(np.multiply, trust) if trust else 1)


def _trust_in_wraps(
    measurement: Measurement, depth: Planes, misfit: Planes, errors: Sequence[Planes]
) -> Planes:
    """1 where the phases fit exactly, and 0 where another wrap count could fit as well."""
    # Noisy phases may agree on a wrong wrap count by chance.
    doubt = np.sqrt(reduce(np.add, map(np.square, errors))) * _DOUBT_SCALES
    # So may a dark pixel that is lit by stray light. What the frame's misfit shows of that light
    # counts against each pixel that claims to be a whole wrap behind the scene.
    light = np.sqrt(measurement.phasors[0].energy()) + _DARK
    stray = (np.maximum(misfit - doubt, 0) * light).mean()
    lowest = min(measurement.frequencies_hz)
    is_far = below((depth * light).mean() / light.mean() + ambiguity_range(lowest), depth)
    share = (misfit + doubt + is_far * stray / light) * (
        1 / wrap_margin(measurement.frequencies_hz)
    )
    return 1 - np.square(share.clip(0, 1))


def _in_turns(log_radians: Planes) -> Planes:
    return np.exp(log_radians.reshape(*log_radians.shape[2:])) * (1 / math.tau)


class RangePipeline(Pipeline):
    """The published network, which restores the highest frequency and unwraps in the graph."""

    contract = RANGES
    # Its confidence only weighs neighbours against each other, so no level of it means "wrong".
    min_confidence = 0.0
    _SHORTEST_SIDE = 8

    def inputs(self, measurement: Measurement) -> list[dict[str, Planes]]:
        if min(measurement.valid.shape) < self._SHORTEST_SIDE:
            raise FrameError(
                f"this model needs frames of {self._SHORTEST_SIDE} pixels a side or more"
            )
        frequencies = measurement.frequencies_hz
        highest = int(np.argmax(frequencies)) if len(frequencies) > 1 else 0
        period = np.ones(measurement.valid.shape, np.float32) * ambiguity_range(
            frequencies[highest]
        )
        coarse = measurement.unwrap() if len(frequencies) > 1 else period * 0.5
        phasor = measurement.phasors[highest].stacked()
        return [
            {"phasor": phasor, "coarse_range": coarse[None, None], "period": period[None, None]}
        ]

    def read(self, measurement: Measurement, runs: Runs, is_guided: Planes) -> Reading:
        return Reading(runs[0]["range"][0, 0], _EXACT_METRES, runs[0]["confidence"][0, 0])


_PIPELINES = (PhasorPipeline(), RangePipeline())


def pipeline_for(info: "ModelInfo") -> Pipeline:
    takes, gives = units(info.inputs), units(info.outputs)
    for pipeline in _PIPELINES:
        needed = units(pipeline.contract["outputs"])
        needed.pop("log_noise", None)  # Without it, depth is not checked against the measurement.
        if units(pipeline.contract["inputs"]) == takes and needed.items() <= gives.items():
            return pipeline
    raise ModelError(
        f"this release cannot run a depth model that takes {takes} and gives {gives}; "
        "upgrade underglass"
    )
