.PHONY: bench bench-programs

bench: ## measure speed and memory beside the peers (root; ONLY="kernel inproc" picks groups)
	@scripts/install-packages build bench rust
	@$(MAKE) --no-print-directory -j$$(nproc) bench-programs
	@bench/run $(BUILD) $(ONLY)

bench-programs: all $(BUILD)/bench/pairs $(BUILD)/bench/empty_tracer
	cargo build --quiet --release --locked --manifest-path bench/rust/Cargo.toml \
		--target-dir $(BUILD)/cargo

$(BUILD)/bench/pairs: bench/pairs.c include/probe.h
	@mkdir -p $(@D)
	$(CC) $(HOST_FLAGS) -O2 -pthread -o $@ $<

$(BUILD)/bench/empty_tracer: $(BUILD)/objects/bench/empty_tracer.o $(BUILD)/librust_perf.a
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(HOST_LIBS)
