# Installs what is needed and drives CMake. `make help` lists the targets; docs/building.md explains the variables.

DEPS ?= $(if $(MAMBA_EXE)$(CONDA_EXE)$(shell command -v micromamba || command -v mamba || command -v conda),conda,apt)
DEPS := $(DEPS)
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
WHEEL_ARCHS ?= $(or $(CUDAARCHS),release)

.PHONY: build demo serve bench test test-cpp test-python test-deploy test-stubs test-wheel bundle wheel stage check-image
.PHONY: lint format deps clean help with-engine build-tests build-all FORCE
MAKEFLAGS += --no-print-directory
# Targets share one build folder. JOBS sets the parallelism inside each.
.NOTPARALLEL:

# $(call need,GROUP) is a file that exists once that group of dependencies is installed.
need = .deps/$(DEPS)-$(1).installed
space := $() $()
export PATH := $(subst $(space),,$(foreach group,lint compiler build test python deploy,$(CURDIR)/.deps/$(group)/bin:))$(PATH)

compile = cmake --build build --parallel $(JOBS) --target
pytest = AFTERMATH_BIN=$(CURDIR)/build/bin PYTHONPATH=$(CURDIR)/build/lib$${PYTHONPATH:+:$$PYTHONPATH} python3 -m pytest
ifeq ($(DEPS),conda)
# conda-forge's libraries need its libstdc++, which is newer than the system's.
link_flags = -L$(CURDIR)/.deps/build/lib -Wl,-rpath,$(CURDIR)/.deps/build/lib
route_flags = -DCMAKE_PREFIX_PATH='$(CURDIR)/.deps/build;$(CURDIR)/.deps/test' \
  -DCMAKE_EXE_LINKER_FLAGS='$(link_flags)' -DCMAKE_SHARED_LINKER_FLAGS='$(link_flags)' \
  -DCMAKE_MODULE_LINKER_FLAGS='-Wl,-rpath,$(CURDIR)/.deps/build/lib'
endif
ifneq ($(DEPS),none)
route_flags += -DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DCMAKE_CUDA_COMPILER_LAUNCHER=ccache
python_flags = -DPython_EXECUTABLE=$(CURDIR)/.deps/engine/bin/python
endif

build: with-engine ## Build the server, the command line and the benchmark into build/bin, and Python's engine
	$(compile) server/all client/all client/engine/all bench/all bench/calls/all

demo: build/options ## Send a detection and a panoptic request to a server of its own, and draw the results
	$(compile) server/all client/all
	@scripts/demo.sh build/bin build/demo

serve: build/options ## Run the server; pass flags as ARGS="--device cpu"
	$(compile) server/all
	build/bin/aftermath-server $(ARGS)

bench: with-engine $(call need,python) ## Time the operators beside their peers; pass flags as ARGS="nms/"
	$(compile) server/all client/engine/all bench/all bench/calls/all
	build/bin/aftermath-bench $(ARGS)

test: test-cpp test-python ## Run the C++ and the Python tests

test-cpp: build-tests ## Run the C++ tests; pass CTest's flags as ARGS="-R Nms"
	ctest --test-dir build --parallel $(JOBS) --output-on-failure --no-tests=error --timeout 600 $(ARGS)

test-python: build-all $(call need,python) ## Run the Python tests; pass pytest's flags as ARGS="-k detect"
	$(pytest) tests/python client/python $(ARGS)

test-deploy: build-all $(call need,python) $(call need,deploy) ## Try deploy/ on a Kubernetes API server, and a rollout
	$(pytest) tests/deploy $(ARGS)

test-stubs: $(call need,stubs) ## Generate Go and Java stubs from the .proto files, and compile them
	tests/stubs/compile.sh

test-wheel: wheel $(call need,python) ## Install the wheels, and the repository by its git URL, into clean environments
	WHEEL_ARCHS="$(WHEEL_ARCHS)" CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) python3 -m pytest tests/wheel $(ARGS)

bundle: build-all ## Pack the programs and the tests for another machine as build/aftermath.tar.gz
	scripts/bundle.sh build

wheel: $(foreach group,build cuda oldest wheel,$(call need,$(group))) ## Build the engine's and the client's wheels into build/wheels
	$(if $(filter conda,$(DEPS)),,$(error the wheels are built with conda's compilers and libraries, and DEPS is $(DEPS)))
	scripts/wheel.sh "$(WHEEL_ARCHS)" $(JOBS)

stage: build/options ## Put the server, the command line and their libraries in build/stage, as the image has them
	$(compile) aftermath-server aftermath
	rm -rf build/stage && install -D --target-directory build/stage/bin build/bin/aftermath build/bin/aftermath-server
	scripts/stage.sh build/stage

check-image: $(call need,image) ## Run the Dockerfile's steps without Docker, as root, and try the result
	JOBS=$(JOBS) PATH=$(CURDIR)/.deps/image/bin:$$PATH scripts/check-image.sh

lint: with-engine $(foreach group,test lint python deploy,$(call need,$(group))) ## Run the linters; narrow with FILES="..."
	@$(call enable,TESTS)
	@$(MAKE) -f scripts/lint.mk --jobs $(JOBS) --keep-going --output-sync lint

format: $(call need,lint) $(call need,python) ## Format the sources; narrow with FILES="..."
	@$(MAKE) -f scripts/lint.mk format

deps: $(call need,build) ## Only install what the programs are built with

clean: ## Remove the build, and keep the dependencies
	rm -rf build

help:
	@sed -n 's/^\([a-z-]*\):.* ## /\1\t/p' $(MAKEFILE_LIST) | expand -t 16

# $(call enable,PART,FLAGS) adds a part to the build when a target first needs it, so that the others do not wait for it.
enable = grep -q '^AFTERMATH_$(1):BOOL=ON' build/CMakeCache.txt || cmake -S . -B build -DAFTERMATH_$(1)=ON $(2)

with-engine: build/options $(call need,engine)
	@$(call enable,PYTHON,$(python_flags))

build-tests: build/options $(call need,test)
	@$(call enable,TESTS)
	$(compile) all

build-all: with-engine build-tests
	$(compile) all

# Holds the options that CMake last ran with, so that it runs again when they change.
options = $(strip $(route_flags) $(CMAKE_FLAGS))
ifneq ($(file < build/options),$(options))
build/options: FORCE
endif
build/options: $(call need,build)
	cmake -S . -B build -G Ninja $(if $(wildcard build/CMakeCache.txt),,-DAFTERMATH_TESTS=OFF) $(options)
	@echo "$(options)" > $@

python_sources = client/engine/requirements.txt client/python/pyproject.toml $(wildcard proto/aftermath/v1/*.proto)
$(call need,build): environment.yml
$(call need,test): scripts/environments/test.yml
$(call need,engine-interpreter): scripts/environments/engine.yml
$(call need,engine): $(call need,engine-interpreter) $(python_sources)
$(call need,lint): scripts/environments/lint.yml
$(call need,deploy): scripts/environments/deploy.yml
$(call need,image): scripts/environments/image.yml
$(call need,python): $(call need,interpreter) tests/python/requirements.txt $(python_sources)
$(call need,interpreter): scripts/environments/python.yml
$(call need,cuda): scripts/environments/cuda.yml
$(call need,oldest): scripts/environments/oldest.yml
$(call need,wheel): scripts/environments/wheel.yml client/engine/requirements.txt
$(call need,%):
	@scripts/install-deps.sh $(DEPS) $*
	@mkdir -p .deps && touch $@

-include scripts/proof.mk
