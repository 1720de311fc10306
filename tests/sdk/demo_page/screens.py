"""The windows in which the page is tested."""

import pytest

DESKTOP, PHONE = (1280, 800), (360, 740)
USUAL_PHONE = (390, 700)
at_usual_widths = pytest.mark.parametrize("screen", [DESKTOP, USUAL_PHONE], ids=["1280", "390"])
at_both_widths = pytest.mark.parametrize("screen", [DESKTOP, PHONE], ids=["desktop", "phone"])
