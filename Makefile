# `make help` lists the targets.

BUILD ?= build
CLANG ?= clang
BPFTOOL ?= $(shell scripts/find-bpftool)
PKG_CONFIG ?= pkg-config
CFLAGS ?= -O2 -g

# Callbacks and hooks have fixed signatures, so an unused parameter is no fault.
WARNINGS := -Wall -Wextra -Werror -Wshadow -Wmissing-prototypes -Wformat=2 -Wno-unused-parameter
LIBRARIES := libbpf libelf libdw libzstd liblzma zlib libdeflate jansson ncursesw libevent_extra libevent_core
HOST_FLAGS = -std=gnu11 -D_GNU_SOURCE -iquote src -iquote . -Iinclude -isystem $(BUILD)/generated $(WARNINGS)
# A packager's own level wins.
HARDENING = -fstack-protector-strong -U_FORTIFY_SOURCE \
	$(if $(findstring _FORTIFY_SOURCE,$(CPPFLAGS) $(CFLAGS)),,-D_FORTIFY_SOURCE=2)
HOST_LIBS = $(shell $(PKG_CONFIG) --libs $(LIBRARIES)) -liberty -lunistring -lZydis $(if $(filter aarch64,$(MACHINE)),-lcapstone) -lm -pthread
BPF_FLAGS = -target bpf -D__TARGET_ARCH_$(if $(filter aarch64,$(MACHINE)),arm64,x86) -mcpu=v3 -std=gnu11 -O2 -g -ffreestanding -iquote . \
	-idirafter /usr/include/$(shell uname -m)-linux-gnu \
	$(filter-out -Wmissing-prototypes,$(WARNINGS))

# The rules that it writes hold however BUILD is spelt.
DEPEND = -MD -MP -MT '$$(BUILD)/$(@:$(BUILD)/%=%)'

SOURCES := $(sort $(wildcard src/*.c src/*/*.c src/*/*/*.c))
OBJECTS := $(SOURCES:%.c=$(BUILD)/objects/%.o)
GENERATED := $(BUILD)/generated/spans.skel.h $(BUILD)/generated/system_names.inc
EXAMPLES := $(patsubst %.c,$(BUILD)/%,$(wildcard examples/*.c))

# The agent runs inside other people's programs: it leaves vector registers alone, and the compiler
# may add no calls of its own to libc. It takes no CFLAGS, which could bring in a sanitizer.
MACHINE := $(firstword $(subst -, ,$(shell $(CC) -dumpmachine)))
AGENT_CORE := $(wildcard agent/runtime/*.c agent/preload/*.c agent/machine/trampoline_$(MACHINE).c) \
	agent/machine/sites_$(MACHINE).c
# For a running process, which rust_perf patches from outside.
AGENT_INJECTED := $(wildcard agent/runtime/*.c agent/injected/*.c agent/machine/trampoline_$(MACHINE).c)
AGENT_OBJECTS := $(patsubst %.c,$(BUILD)/objects/%.o,$(AGENT_CORE) $(AGENT_INJECTED:%=injected/%))
AGENT_FLAGS := -std=gnu11 -D_GNU_SOURCE -iquote . -O2 -g -fPIC -fvisibility=hidden \
	-mgeneral-regs-only -ffreestanding -fasynchronous-unwind-tables -fno-stack-protector -U_FORTIFY_SOURCE $(WARNINGS) \
	$(if $(filter aarch64,$(MACHINE)),-mno-outline-atomics -mbranch-protection=none,-fcf-protection=none)
# gcc's spills around rare calls would take a hit over 1 KB of stack. clang has no such flag.
AGENT_FLAGS += $(shell $(CC) -Werror -fno-caller-saves -E -xc /dev/null >/dev/null 2>&1 && echo -fno-caller-saves)
AGENT := $(if $(wildcard agent/machine/sites_$(MACHINE).c),$(BUILD)/librust_perf_agent.so)

.DELETE_ON_ERROR:
.PHONY: all help clean check-tools demo

all: $(BUILD)/rust_perf $(BUILD)/cargo-profiler $(EXAMPLES) ## build rust_perf, cargo-profiler and the C examples; installs nothing

help: ## list these targets
	@grep -h '^[a-z_.-]*:.*## ' $(MAKEFILE_LIST) | sed 's/:.*## /\t/' | expand -t 24

demo: ## install what is missing, build, and show an example's histograms
	@scripts/install-packages build
	@$(MAKE) --no-print-directory -j$$(nproc) all
	@scripts/demo $(BUILD)

clean: ## remove all that was built
	rm -rf $(BUILD) compile_commands.json

CHECK_TOOLS = scripts/check-tools "$(CC) $(CPPFLAGS) $(LDFLAGS)" "$(CLANG)" "$(BPFTOOL)" "$(PKG_CONFIG)"
check-tools: ## try each tool and library that the build needs
	@$(CHECK_TOOLS)

$(BUILD)/generated/tools.ok: scripts/check-tools
	@$(CHECK_TOOLS)
	@mkdir -p $(@D) && touch $@

$(BUILD)/rust_perf: $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -Wl,-z,relro,-z,now -o $@ $^ $(HOST_LIBS) $(LINK_FILTER)

$(BUILD)/cargo-profiler: $(BUILD)/rust_perf
	ln -f $< $@

$(BUILD)/objects/%.o: %.c | $(GENERATED)
	@mkdir -p $(@D)
	$(CC) $(HOST_FLAGS) -Wa,-I$(BUILD)/generated $(HARDENING) $(CPPFLAGS) $(CFLAGS) $(DEPEND) -c -o $@ $<

$(patsubst %.c,$(BUILD)/objects/%.o,$(shell grep -l EMBED_TEXT $(SOURCES))): $(wildcard web/*)
$(BUILD)/objects/src/view/top/screen.o: $(BUILD)/generated/xterm-256color
$(BUILD)/objects/src/engine/inproc/agent_file.o: $(AGENT) $(if $(AGENT),$(addprefix $(BUILD)/librust_perf_,injected.so workload.so))
$(BUILD)/objects/src/engine/inproc/agent_file.o: HOST_FLAGS += $(if $(AGENT),-DAGENT_DIRECTORY='"$(BUILD)"')

$(AGENT): $(AGENT_CORE:%.c=$(BUILD)/objects/%.o)
	$(CC) -shared -nostdlib -Wl,-z,now,-z,relro,-z,nodelete,-z,initfirst,-z,defs,--strip-debug -o $@ $^ -lgcc

$(BUILD)/librust_perf_injected.so: $(AGENT_INJECTED:%.c=$(BUILD)/objects/injected/%.o)
	$(CC) -shared -nostdlib -Wl,-e,boot,-z,norelro,-z,defs,--strip-debug -o $@ $^ -lgcc

$(BUILD)/librust_perf_workload.so: agent/doctor/workload.c core/doctor_workload.h include/probe.h
	@mkdir -p $(@D)
	$(CC) $(AGENT_FLAGS) -Iinclude -pie -nostartfiles -Wl,-e,workload_main,--strip-debug -o $@ $<

# A hit finds the stack aligned in no way, so keeping an alignment would only make its frames larger.
# Where there is a 128-bit number gcc would then align it anew, with unwind rules that have holes.
UNALIGNED_STACK := $(shell $(CC) -Werror -mgeneral-regs-only -mpreferred-stack-boundary=3 -E -xc /dev/null >/dev/null 2>&1 && echo -mpreferred-stack-boundary=3)
$(foreach name,dispatch reading values,$(BUILD)/objects/agent/runtime/$(name).o $(BUILD)/objects/injected/agent/runtime/$(name).o): AGENT_FLAGS += $(UNALIGNED_STACK)

$(BUILD)/objects/injected/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(AGENT_FLAGS) -DINJECTED $(DEPEND) -c -o $@ $<

$(BUILD)/objects/agent/%.o: agent/%.c
	@mkdir -p $(@D)
	$(CC) $(AGENT_FLAGS) $(DEPEND) -c -o $@ $<

$(BUILD)/generated/%.bpf.o: bpf/%.bpf.c $(wildcard bpf/*.h core/*.h) | $(BUILD)/generated/tools.ok
	$(CLANG) $(BPF_FLAGS) -c -o $@.full $<
	$(BPFTOOL) gen object $@ $@.full

$(BUILD)/generated/%.skel.h: $(BUILD)/generated/%.bpf.o
	{ echo '// NOLINTBEGIN' && $(BPFTOOL) gen skeleton $< name $*_bpf && echo '// NOLINTEND'; } >$@

# What the headers of the machine that is built for have.
$(BUILD)/generated/system_names.inc: | $(BUILD)/generated/tools.ok
	$(CC) -E -dM -include errno.h -include sys/syscall.h -xc /dev/null | LC_ALL=C sort | sed -nE \
		-e 's/^.define (E[A-Z0-9]+) [0-9]+$$/ERROR(\1)/p' -e 's/^.define __NR_(\w+) .*/CALL(\1)/p' | \
		grep -v -e '(syscalls)' -e '(arch_specific_syscall)' >$@

# In the form that ncurses reads from $TERMINFO.
$(BUILD)/generated/xterm-256color: | $(BUILD)/generated/tools.ok
	printf %s "$$(infocmp -0 -Q2 -q $(@F))" >$@ && test -s $@

$(BUILD)/examples/%: examples/%.c include/probe.h
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -Wall -Wextra -Wpedantic -Werror -Iinclude $(CFLAGS) -o $@ $<

.SECONDARY: $(GENERATED) $(GENERATED:.skel.h=.bpf.o)

# All but main, for the tests and benchmarks to link with.
$(BUILD)/librust_perf.a: $(filter-out %/rust_perf.o,$(OBJECTS))
	rm -f $@
	$(AR) rcs $@ $^

include bench/bench.mk tests/tests.mk tests/fuzz/fuzz.mk tests/hosts/hosts.mk tests/matrix/matrix.mk \
	scripts/lint.mk packaging/packaging.mk

-include $(OBJECTS:.o=.d) $(AGENT_OBJECTS:.o=.d)
