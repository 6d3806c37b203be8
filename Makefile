PYTHON ?= python3

PYTHON_LOWEST ?= python3.10

.PHONY: demo test test-quick test-lowest

# The runtime alone, as a robot has it: no torch and no ROS.
demo: .venv-demo/installed
	.venv-demo/bin/casl run mining --sim mining --episodes 20

test: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache
	.venv/bin/pytest --numprocesses 2 --dist loadgroup

# The maths, the codecs, the timeline and the pilot's rules, in under a minute.
QUICK = runtime/control runtime/media runtime/sensors runtime/sync training/models ros/test_settings.py test_layout.py
test-quick: .venv/installed
	.venv/bin/pytest --numprocesses 2 $(QUICK:%=tests/%)

# The runtime and the nodes on the oldest Python and libraries that pyproject.toml allows, as a Humble robot has them.
# These need the trainer, the linters or a newer onnxruntime.
NOT_LOWEST = training seams test_docs.py test_layout.py runtime/policy/test_providers.py
test-lowest: .venv-lowest/installed
	.venv-lowest/bin/pytest --numprocesses 2 --dist loadgroup -m "not training and not long" $(NOT_LOWEST:%=--ignore tests/%)

.venv-lowest/installed: pyproject.toml requirements-test.txt
	$(PYTHON_LOWEST) -m venv .venv-lowest
	grep -oE '"[a-z0-9-]+>=[0-9.]+"' pyproject.toml | tr -d '"' | sed 's/>=/==/' > .venv-lowest/lowest.txt
	.venv-lowest/bin/pip install --quiet --constraint .venv-lowest/lowest.txt --editable ".[atari,doom,test]"
	-.venv-lowest/bin/pip install --quiet --constraint .venv-lowest/lowest.txt --requirement requirements-test.txt
	touch $@

.venv-demo/installed: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet --editable .
	touch $@

# The ROS wheels exist only for some Pythons and platforms. Without them, the tests that need ROS are skipped.
.venv/installed: pyproject.toml requirements-test.txt
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet torch==2.13.0 --editable ".[train,atari,doom,cluster,webgpu,test,dev]"
	-.venv/bin/pip install --quiet --requirement requirements-test.txt
	touch $@
