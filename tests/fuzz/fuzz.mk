.PHONY: fuzz test-fuzz fuzz-programs

FUZZ_BUILD := $(BUILD)/fuzzing

fuzz: fuzz-programs ## fuzz each parser for FUZZ_SECONDS (600), under ASan and UBSan
	@tests/fuzz/run $(BUILD) -max_total_time=$(or $(FUZZ_SECONDS),600)

test-fuzz: fuzz-programs ## a quick, seeded run of the same
	@tests/fuzz/run $(BUILD) -seed=1 -runs=3000

fuzz-programs:
	@scripts/install-packages build test fuzz
	@$(MAKE) $(PARALLEL) vm-programs
	@$(MAKE) $(PARALLEL) BUILD=$(FUZZ_BUILD) HARDENING= CC=$(CLANG) \
		CFLAGS='-O1 -g1 -fsanitize=fuzzer-no-link $(SANITIZERS)' $(FUZZ_BUILD)/fuzzer

$(BUILD)/fuzzer: $(patsubst %.c,$(BUILD)/objects/%.o,$(wildcard tests/fuzz/*.c)) $(BUILD)/librust_perf.a
	$(CC) $(CFLAGS) -fsanitize=fuzzer -o $@ $^ $(HOST_LIBS)

-include $(wildcard $(BUILD)/objects/tests/fuzz/*.d)
