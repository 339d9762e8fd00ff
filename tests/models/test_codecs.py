import io
import pickle

import numpy as np
import pytest
import samples
from PIL import Image

from oddbits import Detector, OddbitsError, load
from oddbits.core.model import MODELS
from oddbits.models import codecs


def decode_content(name, content):
    if name == "jpeg-xl":
        return pytest.importorskip("imagecodecs").jpegxl_decode(content)
    return np.asarray(Image.open(io.BytesIO(content)))


@pytest.mark.parametrize("name", ["png", "webp", "jpeg-xl"])
@pytest.mark.parametrize("channel_count", [1, 3])
def test_code_length_is_the_size_of_a_lossless_file(name, channel_count):
    if name == "jpeg-xl":
        pytest.importorskip("imagecodecs")
    images, codec = samples.generate_images(3, channels=channel_count), MODELS[name]()
    for image, log_prob in zip(images, codec.statistics(images, [])["log_prob"], strict=True):
        content = codec.encode(image.squeeze())
        assert (np.atleast_3d(decode_content(name, content)) == image).all()
        assert -log_prob / np.log(2) == pytest.approx(8 * len(content))


def test_loading_fails_if_the_encoder_output_changed(tmp_path, monkeypatch):
    images, path = samples.generate_images(30), tmp_path / "model.oddbits"
    detector = Detector(model="adaptive", method="complexity", alpha=0.1, options={"codec": "webp"})
    detector.fit(images).save(path)
    assert (load(path).assess(images).score == detector.assess(images).score).all()
    pickled = pickle.dumps(detector)

    def encode_with_other_settings(self, pixels):
        return codecs._encode_with_pillow(pixels, "WEBP", lossless=True, method=6, quality=90)

    monkeypatch.setattr(codecs.Webp, "encode", encode_with_other_settings)
    for reload in (lambda: load(path), lambda: pickle.loads(pickled)):
        with pytest.raises(OddbitsError, match="webp encoder here gives other lengths"):
            reload()
