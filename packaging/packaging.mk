.PHONY: install uninstall deb

PREFIX ?= /usr/local
VERSION := $(shell sed -n 's/.*RUST_PERF_VERSION "\(.*\)"/\1/p' src/version.h)
SUBCOMMANDS := latency list matrix top sample record replay graph report dump info callgrind cmp html doctor
STAGE := $(BUILD)/stage

# Lays out what goes under PREFIX. It is made afresh each time, because some files name PREFIX.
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
	find $(STAGE)/share -type f -exec sed -i 's|@PREFIX@|$(PREFIX)|; s|@VERSION@|$(VERSION)|' {} +
	install -Dm 644 contrib/* -t $(STAGE)/share/rust_perf
	install -Dm 644 README.md SECURITY.md -t $(STAGE)/share/doc/rust-perf
	install -Dm 644 docs/* -t $(STAGE)/share/doc/rust-perf/docs
	install -Dm 644 packaging/rust_perf.1 -t $(MANUAL)
	for name in $(SUBCOMMANDS); do packaging/manual-page $(BUILD)/rust_perf $$name >$(MANUAL)/rust_perf-$$name.1; done
	ln -s rust_perf-callgrind.1 $(MANUAL)/cargo-profiler.1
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
