.PHONY: install uninstall deb dist static archive

PREFIX ?= /usr/local
VERSION := $(shell sed -n 's/.*RUST_PERF_VERSION "\(.*\)"/\1/p' src/version.h)
SUBCOMMANDS := latency list matrix top sample annotate record replay graph report dump info callgrind cmp html doctor
STAGE := $(BUILD)/stage

# The rust_perf whose --help becomes the manual pages.
DESCRIBED = $(BUILD)/rust_perf

# Lays out what goes under PREFIX. No file names it, so the tree can be moved.
define stage
	rm -rf $(STAGE)
	install -D $(BUILD)/rust_perf -t $(STAGE)/bin
	ln -s rust_perf $(STAGE)/bin/cargo-profiler
	install -D packaging/complete -t $(STAGE)/lib/rust_perf
	$(if $(AGENT),install -m 644 $(AGENT) $(STAGE)/lib/rust_perf)
	install -Dm 644 include/probe.h -t $(STAGE)/include/rust_perf
	install -Dm 644 packaging/rust_perf.pc -t $(STAGE)/share/pkgconfig
	install -Dm 644 packaging/rust_perf.bash $(STAGE)/share/bash-completion/completions/rust_perf
	install -Dm 644 packaging/rust_perf.zsh $(STAGE)/share/zsh/$(ZSH_FUNCTIONS)/_rust_perf
	install -Dm 644 packaging/rust_perf.fish -t $(STAGE)/share/fish/vendor_completions.d
	sed -i 's|@VERSION@|$(VERSION)|' $(STAGE)/share/pkgconfig/rust_perf.pc
	install -Dm 644 contrib/* -t $(STAGE)/share/rust_perf
	mkdir $(STAGE)/share/rust_perf/crate
	tar -ch -C rust --exclude=target . | tar -x --no-same-owner -C $(STAGE)/share/rust_perf/crate
	install -Dm 644 README.md CHANGELOG.md SECURITY.md -t $(STAGE)/share/doc/rust-perf
	install -Dm 644 docs/* -t $(STAGE)/share/doc/rust-perf/docs
	install -Dm 644 packaging/rust_perf.1 -t $(MANUAL)
	for name in $(SUBCOMMANDS); do packaging/manual-page $(DESCRIBED) $$name >$(MANUAL)/rust_perf-$$name.1; done
	for name in cargo-profiler rust_perf-cachegrind rust_perf-massif rust_perf-dhat; do ln -s rust_perf-callgrind.1 $(MANUAL)/$$name.1; done
	ln -s rust_perf-record.1 $(MANUAL)/rust_perf-live.1
	chmod -R u=rwX,go=rX $(STAGE)
endef
MANUAL := $(STAGE)/share/man/man1
ZSH_FUNCTIONS = $(if $(filter /usr,$(PREFIX)),vendor-completions,site-functions)

install: all ## install under PREFIX (/usr/local), inside DESTDIR
	@$(stage)
	@(umask 022 && mkdir -p '$(DESTDIR)$(PREFIX)' && cp -RP --remove-destination $(STAGE)/. '$(DESTDIR)$(PREFIX)')
	@rm -rf $(STAGE)

uninstall: all ## remove what install put there
	@$(stage)
	@cd $(STAGE) && find . ! -type d -exec sh -c 'for file; do rm -f "$$0/$$file"; done' '$(abspath $(DESTDIR)$(PREFIX))' {} +
	@cd $(STAGE) && find . -depth -type d -path '*/rust[_-]perf*' -exec sh -c 'for name; do rmdir "$$0/$$name" 2>/dev/null || :; done' \
		'$(abspath $(DESTDIR)$(PREFIX))' {} +
	@rm -rf $(STAGE)

deb: ## build a Debian package in build/
	@scripts/install-packages build deb
	@rm -rf $(BUILD)/deb
	@$(MAKE) $(PARALLEL) install PREFIX=/usr DESTDIR=$(BUILD)/deb/debian/rust-perf
	@packaging/make-deb $(BUILD)/deb $(VERSION)

# The static program is built against a private copy of Debian's libraries, for either machine.
ARCH ?= $(MACHINE)
DIST_MACHINE = $(patsubst amd64,x86_64,$(patsubst arm64,aarch64,$(ARCH)))
DIST_BUILD = $(BUILD)/static-$(DIST_MACHINE)
DIST_ROOT = $(abspath $(DIST_BUILD))/sysroot
IS_CROSS = $(filter-out $(MACHINE),$(DIST_MACHINE))
MAKE_STATIC = PKG_CONFIG_SYSROOT_DIR=$(DIST_ROOT) PKG_CONFIG_LIBDIR=$(DIST_ROOT)/usr/lib/$(DIST_MACHINE)-linux-gnu/pkgconfig \
	$(MAKE) $(PARALLEL) BUILD=$(DIST_BUILD) STATIC_ROOT=$(DIST_ROOT) CFLAGS=-O2 \
	CC='$(DIST_MACHINE)-linux-gnu-gcc --sysroot=$(DIST_ROOT)'

static:
	@scripts/install-packages build deb $(if $(IS_CROSS),cross-$(DIST_MACHINE))
	@scripts/unpack-packages $(if $(filter x86_64,$(DIST_MACHINE)),amd64,arm64) $(DIST_ROOT) \
		$$(scripts/install-packages --list build | grep -e '-dev$$') libbz2-dev source:zydis \
		$(if $(filter aarch64,$(DIST_MACHINE)),libcapstone-dev) $(MORE_PACKAGES)
	@$(MAKE_STATIC) $(DIST_BUILD)/rust_perf $(MORE_GOALS)

dist: static ## an archive with a static rust_perf in build/; ARCH=arm64 or x86_64 for the other machine
	@$(if $(IS_CROSS),$(MAKE) $(PARALLEL) all)
	@$(MAKE_STATIC) $(if $(IS_CROSS),DESCRIBED=$(BUILD)/rust_perf) archive
	@mv $(DIST_BUILD)/rust_perf-$(VERSION)-$(DIST_MACHINE).tar.gz $(BUILD)
	@echo $(BUILD)/rust_perf-$(VERSION)-$(DIST_MACHINE).tar.gz

ifdef STATIC_ROOT
# Debian has no static Zydis, but has its source.
ZYDIS := $(STATIC_ROOT)/src/zydis
ZYDIS_OBJECTS := $(patsubst $(ZYDIS)/src/%.c,$(BUILD)/zydis/%.o,$(wildcard $(ZYDIS)/src/*.c))

$(BUILD)/zydis/%.o: $(ZYDIS)/src/%.c
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -DNDEBUG -DZYDIS_STATIC_BUILD -DZYCORE_STATIC_BUILD -I$(ZYDIS)/include -I$(ZYDIS)/src -c -o $@ $<

$(BUILD)/zydis/libZydis.a: $(ZYDIS_OBJECTS)
	$(AR) rcs $@ $^

# The linker warns of each use of the name services, which name_services.c makes safe.
$(BUILD)/rust_perf $(BUILD)/churner: $(BUILD)/objects/packaging/name_services.o | $(BUILD)/zydis/libZydis.a
$(BUILD)/rust_perf $(BUILD)/churner: private PKG_CONFIG += --static
$(BUILD)/rust_perf $(BUILD)/churner: private LDFLAGS += -static-pie -s -L$(BUILD)/zydis
$(BUILD)/rust_perf: private LDFLAGS += -Wl,-Map=$(BUILD)/link.map
$(BUILD)/rust_perf $(BUILD)/churner: private LINK_FILTER = 2>$@.log || { cat $@.log; exit 1; }

archive: $(BUILD)/rust_perf
	@$(stage)
	@install -m 644 LICENSE-MIT LICENSE-APACHE -t $(STAGE)/share/doc/rust-perf
	@packaging/licences $(STATIC_ROOT) $(BUILD)/link.map $(STAGE)/share/doc/rust-perf/licences
	@tar -czf $(BUILD)/rust_perf-$(VERSION)-$(MACHINE).tar.gz --owner=0 --group=0 --mode=u=rwX,go=rX --sort=name \
		--transform='s|^\.|rust_perf-$(VERSION)-$(MACHINE)|S' -C $(STAGE) .
	@rm -rf $(STAGE)
endif
