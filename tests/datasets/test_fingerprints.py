import numpy as np
import pytest
from PIL import Image

from structkit.datasets._fingerprints import load_fingerprint
from structkit.spaces import Circle


@pytest.mark.parametrize("angle", [0, 0.4, np.pi / 2, 2.5])
def test_stripes_on_a_blank_ground(tmp_path, angle):
    y, x = np.indices((120, 200))
    stripes = 127 + 120 * np.sin((y * np.cos(angle) - x * np.sin(angle)) * 2 * np.pi / 9) * (x < 100)
    Image.fromarray(stripes.astype(np.uint8)).save(tmp_path / "print.tif")
    field = load_fingerprint(tmp_path / "print.tif")
    assert 90 < field.data[:, 0].max() < 116
    assert 0 <= field.target.min() <= field.target.max() < np.pi
    assert np.median(Circle(np.pi).evaluate(field.target, np.full(len(field.target), angle))) < 0.01**2
    assert np.median(field.coherence) > 0.95


def test_blank_and_damaged_files(tmp_path):
    Image.new("L", (40, 40), 200).save(tmp_path / "blank.tif")
    with pytest.raises(ValueError, match="no ridges"):
        load_fingerprint(tmp_path / "blank.tif")
    for content in (b"text", (tmp_path / "blank.tif").read_bytes()[:500]):
        (tmp_path / "bad.tif").write_bytes(content)
        with pytest.raises(ValueError, match="not a whole image"):
            load_fingerprint(tmp_path / "bad.tif")
