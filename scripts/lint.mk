# The linters, for `make lint` and `make format`. clang-tidy reads a file again only when it or one of its headers
# changed; it checks a header through the files that include it.

FILES ?= $(wildcard $(shell git ls-files --cached --others --exclude-standard))
native := $(filter %.h %.cc %.cuh %.cu,$(FILES))
python := $(filter %.py %.pyi,$(FILES))
scripts := $(filter %.sh .ci/run,$(FILES))
nvcc := $(shell sed -n 's/^CMAKE_CUDA_COMPILER:[A-Z]*=//p' build/CMakeCache.txt 2>/dev/null)
cuda := $(patsubst %/bin/nvcc,%,$(nvcc))
stamps := $(patsubst %,build/lint/%.ok,$(filter %.cc $(if $(cuda),%.cu),$(FILES)))

.PHONY: lint format layout python shell image workflows chart generated
.SILENT:

lint: $(if $(native),layout) $(if $(python),python) $(if $(scripts),shell) $(stamps)
lint: $(if $(filter Dockerfile,$(FILES)),image) $(if $(filter .github/%,$(FILES)),workflows)
lint: $(if $(filter deploy/helm/%,$(FILES)),chart)

layout:
	clang-format --dry-run --Werror $(native)

python:
	ruff check --force-exclude $(python)
	ruff format --check --force-exclude $(python)
	mypy

shell:
	shellcheck $(scripts)

image:
	hadolint Dockerfile

workflows:
	actionlint

chart:
	helm lint --quiet --strict deploy/helm/aftermath --set image.repository=aftermath,tls.secretName=tls

format:
	$(if $(native),clang-format -i $(native))
	$(if $(python),ruff format --force-exclude $(python))

# Everything outside the kernels may include the headers that protoc writes.
$(filter-out build/lint/kernels/% build/lint/tests/kernels/% build/lint/tests/support/%,$(stamps)): | generated
generated:
	cmake --build build --target proto/all

define tidy
	echo "clang-tidy $<"
	mkdir -p $(@D)
	clang-tidy --quiet --extra-arg=-Wp,-dependency-file,$(CURDIR)/$@.d,-MT,$@,-MP $< $(1)
	touch $@
endef

build/lint/%.cc.ok: %.cc .clang-tidy
	$(call tidy,-p build)

# Clang does not take nvcc's flags. Its pass for the host reads device functions too.
build/lint/%.cu.ok: %.cu .clang-tidy
	$(call tidy,-- -x cuda --cuda-host-only --cuda-path=$(cuda) -Wno-unknown-cuda-version -std=c++20 -I$(CURDIR) \
	  -isystem $(cuda)/include/cccl -include scripts/clang_cuda.h -DAFTERMATH_CUDA=1)

-include $(stamps:=.d)
