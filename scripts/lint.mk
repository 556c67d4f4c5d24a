.PHONY: format lint lint-format lint-imports lint-shell lint-rust lint-web lint-hosts lint-matrix lint-c

find_files = $(shell find $(1) -name target -prune -o -type f \( $(2) \) -print | sort)
C_FILES := $(call find_files,agent bench bpf core examples include packaging src tests,-name '*.[ch]' -o -name '*.[ch]pp')
SHELL_FILES := .ci/run bench/run tests/run tests/attached tests/can-fail $(filter-out %.mk,$(wildcard scripts/* tests/vm/*)) \
	tests/fuzz/run $(addprefix packaging/,complete licences make-deb manual-page rust_perf.bash) \
	$(call find_files,bench tests,-name '*.sh' -o -name '*.bash' -o -name '*.bats')
CARGO_MANIFESTS := rust/Cargo.toml examples/rust/Cargo.toml bench/rust/Cargo.toml \
	tests/real/rust/Cargo.toml tests/real/traced/Cargo.toml tests/real/echo/Cargo.toml tests/real/async/Cargo.toml \
	tests/real/tracing/Cargo.toml \
	tests/real/measureme_oracle/Cargo.toml tests/real/usdt_user/Cargo.toml bench/parser/Cargo.toml \
	tests/matrix/programs/Cargo.toml
# The headers of these two come with crates, which only the matrix fetches.
TIDY_SOURCES := $(filter-out $(addprefix tests/matrix/programs/,lua.c sqlite.c),$(filter %.c %.cpp,$(C_FILES)))

flags_for = $(if $(filter %.bpf.c,$(1)),$(BPF_FLAGS),\
	$(if $(filter %.cpp,$(1)),-std=c++17 -Iinclude,$(HOST_FLAGS)))\
	$(if $(filter agent/injected/%,$(1)),-DINJECTED)\
	$(if $(filter %aarch64.c,$(1)),--target=aarch64-linux-gnu -isystem /usr/aarch64-linux-gnu/include)

format: ## format all C and Rust code
	clang-format -i $(C_FILES) tests/hosts/*.java
	for manifest in $(CARGO_MANIFESTS); do cargo fmt --all --manifest-path $$manifest; done

lint: ## install what is missing, and run every linter
	@scripts/install-packages build lint rust
	@$(MAKE) $(PARALLEL) --keep-going lint-format lint-imports lint-shell lint-rust lint-web lint-hosts lint-matrix lint-c
	@echo "lint: clean"

lint-format:
	clang-format --dry-run -Werror $(C_FILES)

lint-imports:
	scripts/check-imports

lint-shell:
	shellcheck -x $(SHELL_FILES)

lint-web:
	NODE_PATH=/usr/share/nodejs eslint -f unix --no-eslintrc -c web/eslint.json web/*.js tests/*.js tests/*/*.js
	NODE_PATH=/usr/share/nodejs node tests/lint-css.js web/*.css
	tidy -quiet -errors web/page.html

lint-hosts:
	flake8 --max-line-length 100 tests/hosts tests/real/*.py
	clang-format --dry-run -Werror tests/hosts/*.java
	/usr/lib/jvm/default-java/bin/javac -Xlint:all -Werror -d $(BUILD)/tidy tests/hosts/*.java

lint-matrix:
	flake8 --max-line-length 100 tests/matrix
	mypy --strict --cache-dir $(BUILD)/mypy tests/matrix

lint-rust:
	for manifest in $(CARGO_MANIFESTS); do \
		cargo fmt --all --check --manifest-path $$manifest && \
		cargo clippy --quiet --locked --workspace --all-targets --all-features \
			--manifest-path $$manifest --target-dir $(BUILD)/cargo -- -D warnings || exit 1; \
	done
	cargo clippy --quiet --locked --all-targets --no-default-features \
		--manifest-path rust/Cargo.toml --target-dir $(BUILD)/cargo -- -D warnings

lint-c: $(TIDY_SOURCES:%=$(BUILD)/tidy/%.ok)

# The analyzer gets a quarter of its usual budget for each function, which keeps CI within its time.
ANALYZER_BUDGET := -Xclang -analyzer-config -Xclang max-nodes=55000
$(BUILD)/tidy/%.ok: % .clang-tidy $(filter %.h,$(C_FILES)) | $(GENERATED)
	@mkdir -p $(@D)
	clang-tidy --quiet $< -- $(call flags_for,$<) $(ANALYZER_BUDGET) 2>$@.log || { cat $@.log; exit 1; }
	@touch $@

compile_commands.json: $(TIDY_SOURCES) Makefile | $(GENERATED) ## for editors and other tools
	@{ $(foreach source,$(TIDY_SOURCES),printf \
		'{"directory":"%s","file":"%s","command":"clang %s -c %s"},\n' \
		'$(CURDIR)' $(source) '$(strip $(call flags_for,$(source)))' $(source);) } | \
		sed '1s/^/[/; $$s/,$$/]/' >$@
