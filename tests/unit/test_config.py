import dataclasses
import re

import pytest

from debias_vae import Config, load_config
from debias_vae.study.settings import Study
from tests.support.paths import ROOT


@pytest.mark.parametrize("settings", [Config, Study])
def test_help_texts_are_ascii(settings):
    texts = [field.metadata["help"] for field in dataclasses.fields(settings)]
    assert [text for text in texts if not text.isascii()] == []


def test_default_config_file_is_a_working_template(tmp_path):
    assert load_config("default") == Config()
    template = (ROOT / "configs" / "default.py").read_text(encoding="utf-8")
    (tmp_path / "custom.py").write_text(re.sub(r"# (config\.)", r"\1", template), encoding="utf-8")
    assert load_config(tmp_path / "custom.py") == Config(steps=2000, filters=64, backbone="none")
