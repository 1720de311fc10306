"""A graph that is simplified for one size, panel and runtime must compute what its model does."""

import numpy as np
import pytest

from tests.lamp_room import grating, in_bytes, profile, room, through
from underglass import CameraState, RgbRestorer
from underglass.model_file import Model
from underglass.transfer import to_linear
from underglass_export import with_panel
from underglass_export.runner import Runner


@pytest.mark.parametrize(("is_blind", "gain"), [(True, 1), (False, 7)])
def test_universal_gives_its_models_picture(is_blind, gain):
    model, frame = Model.load("universal"), in_bytes(through(room(), grating()))[:128, :192]
    model = model if is_blind else with_panel(model, profile(grating()))
    light = to_linear(frame / np.float32(255), "srgb").transpose(2, 0, 1)[None].copy()
    inputs = {"image": light} | ({} if is_blind else {"gain": np.full(1, gain, np.float32)})
    run, info = Runner(model.proto), model.info
    blank = state = info.blank_state(128, 192)
    for _ in range(info.still_repeats):
        outputs = run(inputs | state)
        state = blank | {name: outputs[x.output] for name, x in info.state.items() if x.settles}
    with RgbRestorer(model) as camera:
        restored = camera.restore(frame, state=CameraState(gain=gain))
    expected = in_bytes(outputs["restored"][0].transpose(1, 2, 0))
    np.testing.assert_allclose(restored, expected, atol=1)
