PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint server

demo: .venv/installed-demo
	$(BIN)/gfdeploy compile --precision fp16
	$(BIN)/gfdeploy bench --batch 1 --batch 64

# NVIDIA's model server is published only for Linux.
test: .venv/installed-dev $(if $(filter Linux,$(shell uname -s)),server)
	$(BIN)/pytest -n auto --maxprocesses 4

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

server: .venv/server

# Only the wheel's binaries are used, and its dependencies would take NumPy back to version 1.
.venv/server: | .venv/installed-dev
	$(BIN)/pip install --quiet --no-deps --target $@ nvidia-pytriton==0.7.0

EXTRAS_demo := rtx,fused
EXTRAS_dev := rtx,fused,dev

.venv/installed-%: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$(EXTRAS_$*)]'
	touch $@
