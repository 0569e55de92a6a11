PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

# Programs that .ci/run installs for the tests.
export PATH := $(PATH):$(CURDIR)/.tools/conda/bin

.PHONY: demo test lint bench soak faults proto

demo: .venv/.product
	$(BIN)/fourfold demo

test: .venv/.test
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(ONLY)

soak: .venv/.test
	$(BIN)/python -m benchmarks.soak

faults: .venv/.test
	PYTHONPATH=tests $(BIN)/python -m operations.faults --faults 200 --seed $(or $(SEED),0)

# Generated code refuses a protobuf older than its generator, so the generator is an old one.
proto: .tools/protoc
	PATH="$(CURDIR)/.tools/protoc/bin:$$PATH" python -m grpc_tools.protoc -Iproto \
		--python_out=client --mypy_out=quiet:client \
		--grpc_python_out=client --mypy_grpc_out=quiet:client proto/fourfold/v1/metrics.proto

.tools/protoc:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet grpcio-tools==1.62.3 mypy-protobuf==3.6.0 'setuptools<80'

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/.test .venv/.bench: .venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[$*]'
	touch $@ .venv/.product
