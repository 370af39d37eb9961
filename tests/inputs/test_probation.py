"""When a hardly used layout gives way."""

import pytest

from eddyline_worker.config.input_settings import InputSettings
from eddyline_worker.inputs.decoder import Decoder
from eddyline_worker.inputs.inference.probation import Probation
from testkit.messages import NO_REGISTRY, decoder_for, layout_of, messages, noise

SMOKE = [{"a": a, "test": b} for a, b in noise(3, 2)]
REAL = [{"temp": a, "flow": b} for a, b in noise(60, 2)]


@pytest.mark.parametrize(
    ("following", "rows_assigned", "names"),
    [
        (REAL, 3, ("flow", "temp")),
        ([b"junk"] * 400 + REAL[:12], 3, ("flow", "temp")),
        ([{"a": a, "b": b} for a, b in noise(60, 2)], 3, ("a", "b")),  # they fit only in part
        (REAL[:9], 3, None),
        (REAL, 90, None),
        (REAL + SMOKE * 15, 3, None),
        ([b"junk"] * 400, 3, None),
    ],
)
def test_another_layout_must_fit_many_more_messages(following, rows_assigned, names):
    probation = Probation(layout_of, lambda layout: Decoder(layout, InputSettings(), NO_REGISTRY))
    decoder = decoder_for(SMOKE)
    *earlier, last = messages(following)
    probation.better_layout(decoder, earlier, rows_assigned)
    layout = probation.better_layout(decoder, [last], rows_assigned)
    assert (layout and layout.names) == names
