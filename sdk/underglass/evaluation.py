"""Scoring a model against ground truth, as `underglass evaluate` does."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from underglass.compile.half import with_real_rounding
from underglass.errors import CalibrationError, FileError, FrameError, SettingError, UnderglassError
from underglass.images import list_pairs
from underglass.loading import is_engine
from underglass.metrics import Scores, mean_scores
from underglass.model_file import Model
from underglass.opening import open_restorer, refuse_options
from underglass.restorer import ModelSource
from underglass.rgb.restorer import RgbRestorer
from underglass.rgb.scores import Comparison, Metric
from underglass.tof.files import FileSettings
from underglass.tof.scores import DepthComparison
from underglass.tof.truth import list_scored, read_scored
from underglass.vocabulary import BackendName, Precision, Tint, Transfer, View

__all__ = ["Evaluation", "evaluate"]


@dataclass(frozen=True)
class Evaluation:
    """A model's scores on a folder. Each set of scores maps names, such as "psnr", to figures."""

    mean: Scores
    files: dict[str, Scores]
    baselines: dict[str, Scores]
    """For depth, the means of the untouched frames and of classical filters."""
    faults: list[UnderglassError]
    """One for each file that could not be scored."""
    precision: Precision
    backend: str
    transfer: Transfer | None
    """The curve that pictures were scored in; None for depth."""
    untouched: dict[str, Scores] = field(default_factory=dict)
    """For depth, each file's scores before it was restored."""


def evaluate(
    model: ModelSource,
    folder: str | os.PathLike[str],
    *,
    precision: Precision | None = None,
    backend: BackendName = "auto",
    threads: int | None = None,
    transfer: Transfer | None = None,
    tint: Tint | None = None,
    view: View | None = None,
    downscale: int | None = None,
    metrics: Mapping[str, Metric] | None = None,
    on_pair: Callable[[str, Comparison], object] | None = None,
    calibration: str | os.PathLike[str] | None = None,
    settings: FileSettings | None = None,
    on_file: Callable[[int, int], object] | None = None,
    on_depth: Callable[[str, DepthComparison], object] | None = None,
) -> Evaluation:
    """Scores LQ/ and HQ/ pairs, or depth files with ground truth. Raises if none can be scored.

    An ONNX model runs on the CPU unless `backend` is "tensorrt", and FP16 with real rounding.
    For pictures, `metrics` adds functions of a result and its reference, and `on_pair` sees each
    pair. `on_depth` sees each depth file's first frame. `on_file` gets the number done and the
    total.
    """
    folder = Path(folder)
    if isinstance(model, str | os.PathLike) and not is_engine(model):
        model = Model.load(model, precision)
    if isinstance(model, Model) and backend != "tensorrt":
        model, backend = with_real_rounding(model), "onnxruntime"
    restorer = open_restorer(
        model,
        precision=precision,
        backend=backend,
        threads=threads,
        transfer=transfer,
        tint=tint,
        view=view,
        downscale=downscale,
        calibration=calibration,
    )
    pairs: Sequence[tuple[Path, Path | None]]
    if isinstance(restorer, RgbRestorer):
        given = settings not in (None, FileSettings())
        refuse_options("a depth", {"an option from the Depth group": given})
        pairs = list_pairs(folder)
    else:
        refuse_options("an RGB", {"--perceptual": bool(metrics)})
        pairs = list_scored(folder, Path(calibration) if calibration else None)

    def score(path: Path, truth_path: Path | None) -> tuple[str, dict[str, Scores]]:
        nonlocal transfer
        parts = path.relative_to(folder).parts or [path.name]
        if not isinstance(restorer, RgbRestorer):
            frames, truth = read_scored(path, truth_path, settings)
            name, rows = "/".join(parts), list[dict[str, Scores]]()
            for frame in frames:
                depths = DepthComparison.of(restorer, frame, truth)
                if on_depth is not None and not rows:
                    on_depth(name, depths)
                rows.append(depths.scores())
            return name, _by_method(rows)
        assert truth_path is not None
        # An engine gives the map only if it was built to.
        has_map = "log_uncertainty" in restorer.info.outputs and restorer.backend != "tensorrt"
        name, pair = "/".join(parts[1:]), Comparison.of(restorer, path, truth_path, has_map)
        transfer = pair.transfer
        if on_pair is not None:
            on_pair(name, pair)
        return name, {"restored": pair.scores(metrics or {})}

    scored: dict[str, dict[str, Scores]] = {}
    faults: list[UnderglassError] = []
    with restorer:
        for done, (path, truth_path) in enumerate(pairs, start=1):
            try:
                scored.update([score(path, truth_path)])
            except (FileError, FrameError, SettingError, CalibrationError) as error:
                is_named = any(str(each) in str(error) for each in (path, truth_path) if each)
                faults.append(error if is_named else FrameError(f"{path}: {error}"))
            if on_file is not None:
                on_file(done, len(pairs))
    if not scored:
        raise faults[0]
    means = _by_method(list(scored.values()))
    files = {name: methods["restored"] for name, methods in scored.items()}
    conditions = restorer.info.precision, restorer.backend, transfer
    untouched = {name: x["untouched"] for name, x in scored.items() if "untouched" in x}
    return Evaluation(means.pop("restored"), files, means, faults, *conditions, untouched)


def _by_method(rows: Sequence[Mapping[str, Scores]]) -> dict[str, Scores]:
    return {method: mean_scores([row[method] for row in rows]) for method in rows[0]}
