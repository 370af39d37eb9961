PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint kafka

demo: .venv/installed
	$(BIN)/eddyline demo

test: .venv/installed-for-tests
	$(BIN)/eddyline warm-up
	$(BIN)/pytest -n 3 --dist worksteal

lint: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

kafka: .venv/installed-for-tests
	$(BIN)/python -m testkit.broker

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-for-tests: .venv/installed
	$(BIN)/pip install --quiet --editable '.[test]'
	touch $@
