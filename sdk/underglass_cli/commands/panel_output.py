"""How the commands that make a panel profile end: its file, its report and its verdict."""

import shlex
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from underglass.errors import CalibrationError, FileError, UnderglassError

if TYPE_CHECKING:
    from underglass_calibration.panel import Calibration
    from underglass_calibration.panel.captures import PairFolder

ForceOption = Annotated[
    bool, typer.Option("--force", help="Write the profile even if it is judged unusable.")
]
LockedOption = Annotated[
    bool,
    typer.Option(
        "--locked", help="The product's camera will keep this exposure and white balance."
    ),
]


@dataclass
class ProfileOutput:
    context: typer.Context
    path: Path
    pairs: "PairFolder | None" = None
    """With these, the report shows the pair that is at fault."""

    def __post_init__(self) -> None:
        if self.path.suffix.lower() != ".npz" or self.path.is_dir():
            raise FileError(f"{self.path} is not a profile's name; give a file that ends with .npz")
        self.report = self.path.with_suffix(".html")

    @contextmanager
    def reporting_refusals(self) -> Iterator[None]:
        """Captures that give no profile get a report too, so that no older one passes for it."""
        from underglass_calibration.panel import Verdict
        from underglass_cli.pages.calibration import write_refusal

        try:
            yield
        except UnderglassError as error:
            if isinstance(error, CalibrationError) or self.report.exists():
                verdict = Verdict(grade="unusable", cause=str(error), next_command=self._as_typed())
                with suppress(FileError):  # The first error is the one to tell.
                    write_refusal(verdict, self.report, self.pairs)
                    print(f"Wrote {self.report}")
            raise

    def write(self, found: "Calibration", *, force: bool, locked: bool) -> None:
        from underglass_calibration.panel.measuring.judging import PAIRS, PANEL, with_paths
        from underglass_cli.pages.calibration import summary, write_report

        paths = {PANEL: self.path, PAIRS: self.context.params.get("pairs") or PAIRS}
        verdict = with_paths(found.verdict, paths)
        if not verdict.next_command:
            verdict = verdict.model_copy(update={"next_command": self._as_typed()})
        found = replace(found, profile=found.profile.noted(verdict=verdict))
        if locked:
            found = replace(found, profile=found.profile.noted(tint="correct"))
        write_report(found, self.report, self.pairs)
        if not force:
            if verdict.grade == "unusable":
                print(f"Wrote {self.report}")
            verdict.refuse_unusable(self.path)
        found.profile.save(self.path)
        for label, text in summary(found.profile):
            print(f"{label}: {text}")
        if not found.profile.info.sensor_mode.size:
            print("Frame size: unknown; give --sensor-mode WxH, or the kernel is never rescaled")
        if found.check is not None:
            print(f"Check: {found.check}")
        for warning in found.warnings:
            warnings.warn(warning, stacklevel=1)
        print(f"Wrote {self.path} and {self.report}")
        print(f"Verdict: {verdict}")
        print(f"Next: {verdict.next_command}")

    def _as_typed(self) -> str:
        words = self.context.command_path.split()
        for option in self.context.command.params:
            value = self.context.params[str(option.name)]
            if value not in (option.default, ()):
                values = () if value is True else value if isinstance(value, tuple) else (value,)
                words += [flag for flag in option.opts[:1] if flag.startswith("-")]
                words += (str(x).removesuffix(".0" * isinstance(x, float)) for x in values)
        return shlex.join(words)
