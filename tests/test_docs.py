import re
from pathlib import Path

import footage
from casl_ros.settings import InputSettings, NodeSettings
from casl_training.imitation import robot

ROOT = Path(__file__).parents[1]


def test_the_python_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    footage.write_bag(tmp_path / "run1", "mcap")
    feeding, replaying = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python-api.md").read_text(), re.DOTALL)
    exec(feeding, {})
    assert len(capsys.readouterr().out.splitlines()) == 10
    exec(replaying, {})
    assert (tmp_path / "why.html").stat().st_size > 10_000


def test_every_parameter_is_documented():
    text = (ROOT / "docs/ros.md").read_text()
    assert [name for name in (*NodeSettings.model_fields, *InputSettings.model_fields) if name not in text] == []


def test_the_guides_robot_file_is_read_and_every_key_is_documented(tmp_path):
    text = (ROOT / "docs/imitation.md").read_text()
    (tmp_path / "robot.yaml").write_text(re.search(r"```yaml\n(.*?)```", text, re.DOTALL)[1])
    kinds = [sensor.kind for sensor in robot.read(tmp_path / "robot.yaml").policy_sensors]
    assert kinds == ["image", "image", "audio", "vector", "vector"]
    models = (robot.Robot, robot.Commands, *robot.KINDS.values())
    assert [name for model in models for name in model.model_fields if name not in text] == []


def test_links_lead_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
