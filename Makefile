PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
TOOLS ?= $(CURDIR)/.tools
UV := $(TOOLS)/uv/bin/uv --quiet

# Programs that .ci/run installs for the tests.
export PATH := $(PATH):$(TOOLS)/conda/bin

.PHONY: demo test test-systems test-firefox lint smoke smoke-installs smoke-lowest smoke-newest
.PHONY: installable bench soak faults kafka-faults proto charts

demo: .venv/.product
	$(BIN)/fourfold demo

test: .venv/.test
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m 'not install and not systems'

# With PostgreSQL, Prometheus, Chromium and a mock Kafka cluster.
test-systems: .venv/.test
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m 'systems and not install'

# Playwright 1.66 opens each tab with a command that a stock Firefox lacks, so this has an older one.
FIREFOX_DRIVER := $(TOOLS)/playwright-1.62.0
test-firefox: .venv/.test $(FIREFOX_DRIVER)
	TEST_BROWSER=firefox PYTHONPATH=$(FIREFOX_DRIVER) $(BIN)/pytest --numprocesses 2 --dist worksteal \
		tests/dashboard/test_page.py tests/dashboard/test_explorer.py tests/dashboard/test_freshness.py

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python .ci/check_kinds.py

# Installs the product as users do, and runs each part of it once. Needs micromamba.
smoke: smoke-installs smoke-lowest smoke-newest installable

# From a wheel, from git, by the Dockerfile's steps, and the client alone.
smoke-installs: .venv/.test
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m install

SMOKE := $(TOOLS)/smoke
SMOKE_TEST := bin/pytest --confcutdir tests/smoke -p no:cacheprovider tests/smoke/test_product.py

# $(call environment,NAME,PYTHON'S FOLDER,PROJECT'S FOLDER,OPTIONS FOR ITS DEPENDENCIES)
define environment
$(UV) venv --clear --python $(2)/bin/python $(SMOKE)/$(1)
$(UV) pip install --python $(SMOKE)/$(1) --only-binary :all: -r $(3)/pyproject.toml $(4)
$(UV) pip install --python $(SMOKE)/$(1) --no-deps $(3)
endef

# Python links to a few functions that SQLite 3.34 lacks and fourfold never calls. The second
# library supplies those, and the first all the others.
smoke-lowest: $(TOOLS)/python-3.14.0 $(TOOLS)/sqlite-3.34.0 $(TOOLS)/uv
	$(call environment,client,$<,./client,--resolution lowest-direct)
	$(call environment,lowest,$<,.,--resolution lowest-direct --extra postgres)
	$(UV) pip install --python $(SMOKE)/lowest --constraint constraints.txt pytest pytest-timeout
	LD_PRELOAD=$(TOOLS)/sqlite-3.34.0/lib/libsqlite3.so.0:$</lib/libsqlite3.so.0 \
		CLIENT_ENVIRONMENT=$(SMOKE)/client $(SMOKE)/lowest/$(SMOKE_TEST) tests/smoke/test_lowest.py

smoke-newest: $(TOOLS)/python-3.15 $(TOOLS)/uv
	$(call environment,newest,$<,.,--upgrade --extra postgres pytest pytest-timeout)
	$(SMOKE)/newest/$(SMOKE_TEST)

# Resolves, without installing: beside packages that cap shared dependencies, and on other systems.
RESOLVE := $(UV) pip compile pyproject.toml --extra postgres --python-version 3.14 --only-binary :all:
installable: $(TOOLS)/uv
	printf '%s\n' mlflow==3.19.0 tensorflow==2.22.1 streamlit==1.69.0 | $(RESOLVE) - > /dev/null
	echo grpcio==1.78.0 | $(RESOLVE) - > /dev/null
	$(RESOLVE) --python-platform windows > /dev/null
	$(RESOLVE) --python-platform macos > /dev/null

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(ONLY)

soak: .venv/.test
	$(BIN)/python -m benchmarks.soak

faults: .venv/.test
	PYTHONPATH=tests $(BIN)/python -m operations.faults --faults 200 --seed $(or $(SEED),0)
	FOURFOLD_MODEL_ROUNDS=20 $(BIN)/pytest --numprocesses 2 --dist worksteal --timeout 0 --verbose \
		tests/store/test_against_model.py

kafka-faults: .venv/.test
	PYTHONPATH=tests $(BIN)/python -m consume.faults --faults 40 --seed $(or $(SEED),0)

# Generated code refuses a gRPC or protobuf older than its generator, so this is the lowest declared.
proto: .tools/protoc
	PATH="$(CURDIR)/.tools/protoc/bin:$$PATH" python -m grpc_tools.protoc -Iproto \
		--python_out=client --mypy_out=quiet:client \
		--grpc_python_out=client --mypy_grpc_out=quiet:client proto/fourfold/v1/metrics.proto

# The dashboard's chart library, as its makers publish it. To upgrade, change the version here.
CHARTS := plotly.js-cartesian-dist-min@4.1.1
charts:
	mkdir -p $(TOOLS)
	tar --extract --strip-components 1 \
		--file $(TOOLS)/$$(npm pack --silent --pack-destination $(TOOLS) $(CHARTS)) \
		--directory server/fourfold_server/api/dashboard/static/vendor \
		package/plotly-cartesian.min.js package/LICENSE

.tools/protoc:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet grpcio-tools==1.75.1 mypy-protobuf==5.1.0

$(TOOLS)/uv:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet --constraint constraints.txt uv

$(TOOLS)/playwright-%: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --target $@ playwright==$*

$(TOOLS)/python-%:
	micromamba create --yes --quiet --prefix $@ --channel conda-forge python=$* pip

$(TOOLS)/sqlite-%:
	micromamba create --yes --quiet --prefix $@ --channel conda-forge sqlite=$*

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/.test .venv/.bench: .venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[$*]'
	touch $@ .venv/.product
