.PHONY: test-harm test-compilers test-can-fail test-kernels test-arm64 test-packages stress vm-programs test test-real test-programs test-real-programs unit-tests

SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all
UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/unit/%,$(wildcard tests/unit/*_test.c))
C_TARGETS := workload arg_types scopes names sdt_user vandal library_user libtarget.so libtarget_moved.so \
	names_static names_stripped flows hot tight patient restless watchful watchful_cancels libhold.so libdie.so libdoom.so calls many_spans calls_pg costs slow steady sampled allocating service storm deny awkward awkward_pg leaver mover exceptions exceptions_pg $(if $(filter x86_64,$(MACHINE)),operand_forms foreign_notes registers page_edge shapes)
C_TARGETS += values vanishing inlined system_calls prefork prefork_no_exec lines checked dropper spawner spawner_static sandboxed crowd crowd_pg stack_use \
	profiled profiled_static profiled_old_libgcc faulting faulting_own_libgcc faulting_static
C_TARGETS += recorded uncounted launcher changing changing_static changing_unoptimised hooked unwound overlapping daemonizer stopwatch libslew.so libslow_writes.so forking
TARGET_FLAGS := -std=gnu11 -D_GNU_SOURCE -O2 -g -Iinclude -iquote . -pthread -fexceptions -U_FORTIFY_SOURCE $(WARNINGS)
PARALLEL := --no-print-directory -s -j$$(nproc)

test: ## install what is missing, build, and run the unit and end-to-end tests
	@scripts/install-packages build test
	@$(MAKE) $(PARALLEL) test-programs
	@tests/run $(BUILD) unit e2e

test-harm: ## the end-to-end tests of attaching, of awkward programs, and of changing hooks
	@scripts/install-packages build test
	@$(MAKE) $(PARALLEL) test-programs
	@tests/run $(BUILD) harm

test-real: ## the same for the tests with other programs and crates.io
	@scripts/install-packages build test real rust
	@$(MAKE) $(PARALLEL) test-real-programs
	@tests/run $(BUILD) real

test-can-fail: ## check that each test which runs rust_perf fails with /bin/true and /bin/false
	@scripts/install-packages build test real rust
	@$(MAKE) $(PARALLEL) test-real-programs
	@tests/run $(BUILD) can_fail

# The second stands for a gcc that fortifies by default, in the hands of a packager. What these test,
# the agent and the BPF programs, is optimised whatever CFLAGS says.
test-compilers: ## the kernel engine's and the agent's tests, on builds by clang 19 and a fortifying gcc
	@scripts/install-packages build test compilers
	@$(MAKE) $(PARALLEL) test-programs
	@$(MAKE) $(PARALLEL) BUILD=$(BUILD)/clang-19 CFLAGS=-O0 HARDENING= CC=clang-19 CLANG=clang-19 all
	@$(MAKE) $(PARALLEL) BUILD=$(BUILD)/fortified CFLAGS=-O1 CC='gcc -D_FORTIFY_SOURCE=2' CPPFLAGS=-D_FORTIFY_SOURCE=3 all
	@tests/run $(BUILD) compilers

test-kernels: ## the engines' tests on Debian 12's 6.1 kernel and Debian 11's 5.10, under QEMU
	@scripts/install-packages build test vm
	@$(MAKE) $(PARALLEL) vm-programs
	@tests/run $(BUILD) kernel_5_10 kernel_6_1

test-arm64: ## test the static arm64 build's engines, and real hosts, on Debian's arm64 kernel, under QEMU
	@scripts/install-packages build test arm64 hosts rust
	@$(MAKE) --no-print-directory static ARCH=arm64 CXX=aarch64-linux-gnu-g++ MORE_PACKAGES=systemtap-sdt-dev MORE_GOALS=vm-programs
	@tests/vm/cross-rust $(BUILD)/static-aarch64
	@$(MAKE) $(PARALLEL) BUILD=$(BUILD)/static-aarch64 $(BUILD)/static-aarch64/hosts/Server.class
	@tests/run $(BUILD)/static-aarch64 arm64_hosts arm64

test-packages: ## test the archive, the packages, and builds on a bare Debian 12 and 13 (root; slow)
	@scripts/install-packages build test deb packages rust
	@$(MAKE) $(PARALLEL) test-programs
	@$(MAKE) --no-print-directory dist
	@tests/run $(BUILD) packages

# Only rustup has Rust's library for musl. Without it, one test is skipped.
MUSL_TARGET = $(MACHINE)-unknown-linux-musl
stress: ## storms, kills, a ten-minute soak and half an hour of test-hosts (root; slow)
	@scripts/install-packages build test rust
	@$(MAKE) $(PARALLEL) vm-programs
	@-rustup target add $(MUSL_TARGET) && cargo build --quiet --release --locked --target $(MUSL_TARGET) \
		--target-dir $(BUILD)/cargo --manifest-path tests/real/echo/Cargo.toml
	@HOSTS_SECONDS=$${HOSTS_SECONDS:-1800} tests/run $(BUILD) stress

$(BUILD)/churner: $(BUILD)/objects/tests/churner.o $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -Wl,--wrap=overhead_look -o $@ $^ $(HOST_LIBS) $(LINK_FILTER)

vm-programs: all $(BUILD)/churner $(C_TARGETS:%=$(BUILD)/targets/%)

$(BUILD)/targets/exceptions $(BUILD)/targets/exceptions_pg: tests/targets/exceptions.cpp
	@mkdir -p $(@D)
	$(CXX) -O2 $(if $(filter %_pg,$@),-pg) -o $@ $<

$(BUILD)/targets/launcher: TARGET_FLAGS += -static

$(BUILD)/targets/changing_static $(BUILD)/targets/changing_unoptimised: tests/targets/changing.c include/probe.h
	@mkdir -p $(@D)
	$(CC) $(TARGET_FLAGS) $(if $(filter %_static,$@),-static,-O0) -o $@ $<

$(BUILD)/targets/unwound: tests/targets/unwound.cpp include/probe.h
	@mkdir -p $(@D)
	$(CXX) -O2 -U_FORTIFY_SOURCE -Iinclude -o $@ $<

unit-tests: $(UNIT_TESTS)

test-programs: all unit-tests $(BUILD)/churner $(BUILD)/bench/empty_tracer $(C_TARGETS:%=$(BUILD)/targets/%)
	@$(MAKE) --no-print-directory BUILD=$(BUILD)/sanitized CFLAGS='-O1 -g1 $(SANITIZERS)' \
		HARDENING= unit-tests $(BUILD)/sanitized/rust_perf

test-real-programs: all $(BUILD)/perfetto/engine_bundle.js $(C_TARGETS:%=$(BUILD)/targets/%) $(BUILD)/targets/libbpf_oracle $(BUILD)/bench/parser_plain
	cargo build --quiet --release --locked --target-dir $(BUILD)/cargo \
		--manifest-path examples/rust/Cargo.toml
	cargo build --quiet --release --locked --target-dir $(BUILD)/cargo \
		--manifest-path rust/Cargo.toml --examples
	cargo build --quiet --release --locked --target-dir $(BUILD)/cargo \
		--manifest-path tests/real/measureme_oracle/Cargo.toml
	cargo build --quiet --release --locked --target-dir $(BUILD)/cargo \
		--manifest-path tests/real/usdt_user/Cargo.toml
	cargo build --quiet --release --locked --target-dir $(BUILD)/cargo \
		--manifest-path tests/real/echo/Cargo.toml
	cargo build --quiet --release --locked --target-dir $(BUILD)/cargo \
		--manifest-path tests/real/async/Cargo.toml
	cargo build --quiet --locked --target-dir $(BUILD)/cargo \
		--manifest-path tests/real/tracing/Cargo.toml

$(BUILD)/perfetto/engine_bundle.js: tests/real/perfetto.txt
	python3 -m pip download --quiet --no-deps --only-binary :all: --platform manylinux2014_x86_64 \
		--python-version 3.11 --require-hashes --requirement $< --dest $(@D)
	unzip -qojDD $(@D)/*.whl '*/trace_processor*.wasm' '*/engine_bundle.js' -d $(@D)
	rm $(@D)/*.whl

$(BUILD)/unit/%: $(BUILD)/objects/tests/unit/%.o $(BUILD)/librust_perf.a
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(HOST_LIBS) -lcmocka

$(BUILD)/targets/%: tests/targets/%.c include/probe.h
	@mkdir -p $(@D)
	$(CC) $(TARGET_FLAGS) -o $@ $<

$(patsubst %,$(BUILD)/targets/lib%.so,hold die doom slew slow_writes): $(BUILD)/targets/lib%.so: tests/targets/%.c
	@mkdir -p $(@D)
	$(CC) $(TARGET_FLAGS) -shared -fPIC -o $@ $<

$(BUILD)/targets/names_static $(BUILD)/targets/spawner_static: $(BUILD)/targets/%_static: tests/targets/%.c include/probe.h
	@mkdir -p $(@D)
	$(CC) $(TARGET_FLAGS) -static -o $@ $<

# The arm64 linker gives the PLT no unwind rules, so a backtrace from there is cut untraced too.
$(BUILD)/targets/profiled: TARGET_FLAGS += $(if $(filter aarch64,$(MACHINE)),-fno-plt)

$(BUILD)/targets/profiled_static: tests/targets/profiled.c include/probe.h
	@mkdir -p $(@D)
	$(CC) $(TARGET_FLAGS) -DSTATIC -static-pie -o $@ $<

$(BUILD)/targets/profiled_old_libgcc: tests/targets/profiled.c tests/targets/old_libgcc.c include/probe.h
	@mkdir -p $(@D)
	$(CC) $(TARGET_FLAGS) -rdynamic -o $@ $(filter %.c,$^)

$(BUILD)/targets/faulting_own_libgcc: LINKING := -static-libgcc -static-libstdc++
$(BUILD)/targets/faulting_static: LINKING := -static
$(addprefix $(BUILD)/targets/faulting,_own_libgcc _static) $(BUILD)/targets/faulting: tests/targets/faulting.cpp
	@mkdir -p $(@D)
	$(CXX) -O2 -pthread -fnon-call-exceptions $(LINKING) -o $@ $<

$(BUILD)/targets/prefork_no_exec: tests/targets/prefork.c include/probe.h
	@mkdir -p $(@D)
	$(CC) $(TARGET_FLAGS) -DNEVER_EXECS -o $@ $<

$(BUILD)/targets/names_stripped: tests/targets/names.c include/probe.h
	@mkdir -p $(@D)
	$(CC) $(TARGET_FLAGS) -s -o $@ $<

$(BUILD)/targets/calls_pg $(BUILD)/targets/crowd_pg $(BUILD)/targets/awkward_pg: $(BUILD)/targets/%_pg: tests/targets/%.c include/probe.h
	@mkdir -p $(@D)
	$(CC) $(TARGET_FLAGS) -pg -o $@ $<

$(BUILD)/targets/watchful_cancels: tests/targets/watchful.c include/probe.h
	@mkdir -p $(@D)
	$(CC) $(TARGET_FLAGS) -DCANCELS -o $@ $<

$(BUILD)/targets/many_spans: $(BUILD)/bench/pairs
	@mkdir -p $(@D)
	cp $< $@

$(BUILD)/targets/libtarget.so $(BUILD)/targets/libtarget_moved.so: tests/targets/library.c include/probe.h
	@mkdir -p $(@D)
	$(CC) $(TARGET_FLAGS) $(if $(filter %_moved.so,$@),-O0) -shared -fPIC -o $@ $<

$(addprefix $(BUILD)/targets/,library_user leaver mover): $(BUILD)/targets/%: tests/targets/%.c $(BUILD)/targets/libtarget.so
	$(CC) $(TARGET_FLAGS) -o $@ $< -L$(@D) -ltarget -Wl,-rpath,'$$ORIGIN'

$(BUILD)/targets/operand_forms: tests/targets/operand_forms.c include/probe.h
	@mkdir -p $(@D)
	$(CC) $(TARGET_FLAGS) -DSECOND_COPY -c -o $@.o $<
	$(CC) $(TARGET_FLAGS) -no-pie -o $@ $< $@.o

$(BUILD)/targets/libbpf_oracle: tests/real/libbpf_oracle.c tests/real/oracle.bpf.c
	@mkdir -p $(@D)
	$(CLANG) $(BPF_FLAGS) -w -c -o $@.bpf.o tests/real/oracle.bpf.c
	$(CC) $(HOST_FLAGS) $(CFLAGS) -o $@ $< $(HOST_LIBS)

.SECONDARY: $(UNIT_TESTS:$(BUILD)/unit/%=$(BUILD)/objects/tests/unit/%.o)
-include $(wildcard $(BUILD)/objects/tests/*.d $(BUILD)/objects/tests/unit/*.d $(BUILD)/objects/bench/*.d)
