.PHONY: bench bench-programs

bench: ## measure speed and memory beside the peers (root; ONLY="kernel inproc" picks groups)
	@scripts/install-packages build bench rust
	@$(MAKE) --no-print-directory -j$$(nproc) bench-programs
	@CLANG='$(CLANG)' bench/run $(BUILD) $(ONLY)

bench-programs: all $(BUILD)/churner $(BUILD)/bench/pairs $(BUILD)/bench/pairs_xray $(BUILD)/bench/pairs_heavy $(BUILD)/bench/empty_tracer $(BUILD)/bench/fib \
		$(BUILD)/bench/requests $(BUILD)/bench/parser $(BUILD)/bench/parser_plain $(addprefix $(BUILD)/targets/,patient watchful crowd)
	cargo build --quiet --release --locked --manifest-path bench/rust/Cargo.toml \
		--target-dir $(BUILD)/cargo

$(BUILD)/bench/pairs: bench/pairs.c include/probe.h
	@mkdir -p $(@D)
	$(CC) $(HOST_FLAGS) -O2 -g -pthread -o $@ $<

# The linker keeps one copy of the code, and the debug information of all, as in any large C++ program.
$(BUILD)/bench/pairs_heavy: bench/pairs.c bench/ballast.cpp include/probe.h
	@mkdir -p $(@D)
	$(CXX) -O2 -g -c -o $@_ballast.o bench/ballast.cpp
	$(CC) $(HOST_FLAGS) -O2 -g -pthread -o $@ $$(yes $@_ballast.o | head -n 220) $< -lstdc++

# The threshold is the least number of instructions in a function that XRay instruments.
$(BUILD)/bench/pairs_xray: bench/pairs.c bench/xray_recorder.cpp include/probe.h
	@mkdir -p $(@D)
	$(CLANG) -O2 -c -o $@_recorder.o bench/xray_recorder.cpp
	$(CLANG) $(HOST_FLAGS) -O2 -pthread -fxray-instrument -fxray-instruction-threshold=1 -o $@ $< $@_recorder.o

$(BUILD)/bench/empty_tracer: $(BUILD)/objects/bench/empty_tracer.o $(BUILD)/librust_perf.a
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(HOST_LIBS)

$(BUILD)/bench/requests: bench/requests.c include/probe.h
	@mkdir -p $(@D)
	$(CC) -O2 -Iinclude -DWORK=55000 -o $@_slower $<
	$(CC) -O2 -Iinclude -o $@ $<

$(BUILD)/bench/fib: bench/fib.c
	@mkdir -p $(@D)
	$(CC) -O1 -o $@_plain $<
	$(CC) -O1 -pg -o $@ $<

PARSER_BUILD := cargo build --quiet --release --locked --manifest-path bench/parser/Cargo.toml
$(BUILD)/bench/parser_plain: bench/parser/src/main.rs bench/parser/Cargo.lock
	@mkdir -p $(@D)
	CARGO_PROFILE_RELEASE_DEBUG=1 $(PARSER_BUILD) --target-dir $(BUILD)/cargo-plain
	cp $(BUILD)/cargo-plain/release/parser-bench $@

# uftrace reads only the legacy mangling.
$(BUILD)/bench/parser: bench/parser/src/main.rs bench/parser/Cargo.lock
	@mkdir -p $(@D)
	RUSTC_BOOTSTRAP=1 RUSTFLAGS='-Zinstrument-mcount -Zunstable-options -Csymbol-mangling-version=legacy' \
		$(PARSER_BUILD) --target-dir $(BUILD)/cargo-mcount
	cp $(BUILD)/cargo-mcount/release/parser-bench $@
