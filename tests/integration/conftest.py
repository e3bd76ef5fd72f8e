import pytest

from tests.support.backbones import write_backbone
from tests.support.configs import QUICK_CONFIG


@pytest.fixture(scope="module")
def photo_config(tmp_path_factory):
    backbone = write_backbone(tmp_path_factory.mktemp("backbone"))
    return {**QUICK_CONFIG, "backbone": backbone, "backbone_size": 112}
