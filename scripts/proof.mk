# The long proofs of docs/reliability.md. The Makefile includes this.

.PHONY: stress fuzz test-address test-thread
SECONDS ?= 600

# $(call sanitized,KIND,FLAGS) configures build/KIND, for the CPU only.
sanitized = cmake -S . -B build/$(1) -G Ninja $(options) -DAFTERMATH_CUDA=OFF -DAFTERMATH_SANITIZE=$(1) \
  -DCMAKE_CXX_FLAGS_RELEASE='-O1 -DNDEBUG' $(2)
with_clang = -DCMAKE_CXX_COMPILER=$(CURDIR)/.deps/fuzz/bin/clang++

stress: build-tests ## Put servers under load and faults; choose with ARGS="soak --device cuda"
	build/bin/aftermath-stress $(ARGS)

fuzz: $(call need,build) $(call need,test) $(call need,fuzz) ## Run libFuzzer on each target for SECONDS; choose with ARGS="nms"
	$(call sanitized,address,$(with_clang))
	cmake --build build/address --parallel $(JOBS) --target aftermath-fuzz
	scripts/fuzz.sh build/address $(SECONDS) $(ARGS)

test-address: $(call need,build) $(call need,test) $(call need,fuzz) ## Run the C++ tests under the address and undefined-behaviour sanitizers
	$(call sanitized,address,$(with_clang))
	cmake --build build/address --parallel $(JOBS)
	scripts/test-sanitized.sh build/address --parallel $(JOBS) $(ARGS)

test-thread: $(call need,build) $(call need,test) ## Run the C++ tests under the thread sanitizer
	$(call sanitized,thread)
	cmake --build build/thread --parallel $(JOBS)
	scripts/test-sanitized.sh build/thread --parallel $(JOBS) $(ARGS)

$(call need,fuzz): scripts/environments/fuzz.yml
