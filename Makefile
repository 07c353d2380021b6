PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup test test-slow lint demo docs bench soak

setup: .venv/.installed

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# The product alone, which is all that the demos need.
.venv/.product: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[improve]'
	touch $@

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/.product

test: setup
	$(BIN)/pytest -q -n 5 --dist worksteal -m 'not slow'

test-slow: setup
	$(BIN)/pytest -q -n 4 --dist worksteal -m slow

soak: setup
	$(BIN)/pytest -q -n 3 --dist worksteal --soak --timeout 3600 -rP tests/faults tests/cluster/test_faults.py tests/turns/test_any_history.py \
		tests/fleet/test_python_tools.py tests/mcp_servers/test_lifecycle.py tests/users/test_ownership.py tests/rollouts tests/search \
		tests/reference_model tests/evals/test_error_rates.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: .venv/.product
	$(BIN)/agentsd demo --dir agents.d

docs: .venv/.product
	$(BIN)/python docs/generate.py

bench: setup
	$(BIN)/python benchmarks/run.py
