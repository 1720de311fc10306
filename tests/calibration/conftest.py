import pytest

from tests.calibration.point_rig import words
from underglass_calibration.panel import (
    PanelProfile,
)


@pytest.fixture
def calibrate(cli, tmp_path):
    def run(rig, spoil=lambda light, shot: light, *more, **changes):
        options = rig.shoot(tmp_path, spoil) | {"--exposures": ",".join(map(str, rig.times))}
        options |= changes.get("options", {})
        changes.get("edit", lambda: None)()
        output = tmp_path / "panel.npz"
        outcome = cli("calibrate", "panel", *words(options), "-o", output, *more)
        return outcome, PanelProfile.load(output) if output.exists() else None

    return run
