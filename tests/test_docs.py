import re

import footage
from casl_ros.settings import InputSettings, NodeSettings
from casl_runtime.sensors.base import SensorSection
from casl_training.imitation import robot_description
from kit import ROOT


def test_the_python_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    footage.write_bag(tmp_path / "run1", "mcap")
    feeding, replaying = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python-api.md").read_text(), re.DOTALL)
    exec(feeding, {})
    assert len(capsys.readouterr().out.splitlines()) == 10
    exec(replaying, {})
    assert (tmp_path / "why.html").stat().st_size > 10_000


def keys_in_tables(text):
    """Each name that stands as code in the first column of a table, with no prefix such as `sensors.NAME.`."""
    cells = re.findall(r"^\| (.*?) \|", text, re.MULTILINE)
    return {part for cell in cells for code in re.findall(r"`(.*?)`", cell) for part in code.split(".")}


def test_every_parameter_has_a_row_of_its_own():
    section = (ROOT / "docs/ros.md").read_text().split("## Parameters")[1].split("\n## ")[0]
    assert {*NodeSettings.model_fields, *InputSettings.model_fields} - keys_in_tables(section) == set()


def test_the_guides_robot_file_is_read_and_every_key_is_documented(tmp_path):
    text = (ROOT / "docs/imitation.md").read_text()
    (tmp_path / "robot.yaml").write_text(re.search(r"```yaml\n(.*?)```", text, re.DOTALL)[1])
    kinds = [sensor.kind for sensor in robot_description.read(tmp_path / "robot.yaml").policy_sensors]
    assert kinds == ["image", "image", "audio", "vector", "vector"]
    models = (robot_description.Robot, robot_description.CommandsSection, *SensorSection.kinds().values())
    assert {name for model in models for name in model.model_fields} - keys_in_tables(text) == set()


def test_links_lead_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
