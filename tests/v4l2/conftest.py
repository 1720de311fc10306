import pytest

from tests.native.conftest import folder, gstreamer, installed
from tests.v4l2.guest import booted

__all__ = ["folder", "gstreamer", "installed"]


@pytest.fixture(scope="session")
def machine(tmp_path_factory):
    with booted(tmp_path_factory.getbasetemp()) as guest:
        yield guest


@pytest.fixture
def guest(machine):
    """Its camera shows still colour bars, as a webcam's driver states them by default."""
    machine.run("v4l2-ctl -c test_pattern=0,osd_text_mode=2,quantization=0,y_cbcr_encoding=0")
    return machine


@pytest.fixture
def launch(guest, gstreamer):
    # Under emulation, scanning the plugins would take a quarter of a minute.
    gstreamer.run("gst-inspect-1.0", "underglass", check=True)
    return lambda script: guest.run(script, **gstreamer.variables, GST_REGISTRY_UPDATE="no")
