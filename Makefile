PYTHON ?= python3

.PHONY: demo test

# The runtime alone, as a robot has it: no torch and no ROS.
demo: .venv-demo/installed
	.venv-demo/bin/casl run mining --sim mining --episodes 20

test: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/pytest --numprocesses 2 --dist loadgroup

.venv-demo/installed: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet --editable .
	touch $@

# The ROS wheels exist only for some Pythons and platforms. Without them, the tests that need ROS are skipped.
.venv/installed: pyproject.toml requirements-test.txt
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet torch==2.13.0 --editable ".[train,atari,doom,cluster,dev]"
	-.venv/bin/pip install --quiet --requirement requirements-test.txt
	touch $@
