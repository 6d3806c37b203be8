"""What an install on a real robot's system needs. `make test-lowest` tries the lowest versions themselves."""

import sys

import pytest

from kit import ROOT


def test_it_builds_where_the_systems_old_packaging_leaks_into_the_build(monkeypatch):
    """Ubuntu 22.04's pip lets a build import its packaging 21.3, which has no packaging.licenses."""
    from hatchling.builders.wheel import WheelBuilder

    monkeypatch.setitem(sys.modules, "packaging.licenses", None)
    builder = WheelBuilder(str(ROOT))
    builder.metadata.validate_fields()
    assert "Apache-2.0" in builder.config.core_metadata_constructor(builder.metadata)


@pytest.mark.parametrize("extra", ["atari", "train"])
def test_no_extra_allows_the_gymnasium_that_ale_py_cannot_import(extra):
    from hatchling.builders.wheel import WheelBuilder

    required = WheelBuilder(str(ROOT)).metadata.core.optional_dependencies_complex[extra].values()
    (gymnasium,) = (each for each in required if each.name == "gymnasium")
    assert "1.0.0" not in gymnasium.specifier


def test_the_guides_say_what_humble_needs():
    assert "rosbag2-storage-mcap" in (ROOT / "docs/recordings.md").read_text()
    assert 'pip install . "numpy<2"' in (ROOT / "docs/robot.md").read_text()
