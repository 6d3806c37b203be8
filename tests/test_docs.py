import re
from pathlib import Path

import footage
from casl_ros.settings import InputSettings, NodeSettings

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


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
