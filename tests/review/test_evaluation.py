import pytest
import tifffile
from helpers import add_noise, load_test_image, quantize_image

from restorer.discovery import ImagePair
from restorer.errors import ScanError
from restorer.review.evaluation import score_aligned_pair, score_pair


def test_aligned_scores_match_those_of_an_exact_pair(standard, tmp_path):
    clean = 0.15 + 0.7 * load_test_image()[60:320, 130:390]
    images = {
        "noisy": add_noise(clean),
        "exact": clean,
        "shifted": 0.1 + 0.8 * clean[4:, 7:],
    }
    for name, image in images.items():
        tifffile.imwrite(tmp_path / f"{name}.tif", quantize_image(image))
    exact, shifted = (
        ImagePair("a", tmp_path / "noisy.tif", tmp_path / f"{name}.tif")
        for name in ("exact", "shifted")
    )
    restorers = {"standard": standard}
    with pytest.raises(ScanError, match=r"260 x 260 .* 253 x 256: pass --align"):
        score_pair(shifted, restorers)
    expected = [score.psnr for score in score_pair(exact, restorers)]
    actual = [score.psnr for score in score_aligned_pair(shifted, restorers)]
    assert actual[1] > actual[0] + 2
    assert actual == pytest.approx(expected, abs=1)
