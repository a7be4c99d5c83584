# Every target sets up what it needs in .venv. It takes only Python and make: uv is fetched when it is not
# installed, and finds or supplies a Python that python-mecab-ko has wheels for.
PYTHON ?= python3
PROJECT ?= data
UV := $(or $(shell command -v uv),.venv/uv/bin/uv)
BIN := .venv/bin
INSTALL = $(UV) pip install --quiet --python .venv --compile-bytecode --constraints constraints.txt

.PHONY: demo install install-gpu install-encoder install-dev ui test lint constraints

demo: install
	@test -d $(PROJECT)/demo || $(BIN)/ko-edu init $(PROJECT) --preset demo
	@$(BIN)/ko-edu -C $(PROJECT) run

ui: install
	@test -f $(PROJECT)/ko-edu.toml || $(BIN)/ko-edu init $(PROJECT) --preset demo
	@$(BIN)/ko-edu -C $(PROJECT) ui

test: install-dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: .venv/installed
install-gpu: .venv/installed-gpu
install-encoder: .venv/installed-encoder
install-dev: .venv/installed-dev

# One set of pins serves 3.11 and 3.12, but for setuptools, which vllm holds back on 3.12 only.
# typer is pinned below 0.29, from which it imports pydantic and adds 0.1 s to every command.
constraints: | $(UV)
	$(UV) pip compile --quiet pyproject.toml --all-extras --python-platform x86_64-manylinux_2_35 --python-version 3.11 \
		--upgrade-package 'typer<0.29' --no-emit-package setuptools --no-header --no-annotate -o constraints.txt

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python $(UV)
	$(INSTALL) -e .
	@$(BIN)/python -m compileall -q ko_edu_dagster
	@touch $@

.venv/installed-gpu: .venv/installed
	$(INSTALL) -e '.[gpu]'
	@touch $@

.venv/installed-encoder: .venv/installed
	$(INSTALL) -e '.[encoder]'
	@touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) -e '.[dev,cluster]'
	@touch $@

$(BIN)/python: | $(UV)
	$(UV) venv --quiet --seed --allow-existing --no-project --python '>=3.11,<3.13' .venv

.venv/uv/bin/uv:
	$(PYTHON) -m venv .venv/uv && .venv/uv/bin/pip install --quiet uv \
		|| $(PYTHON) -m pip install --quiet --upgrade --target .venv/uv uv
