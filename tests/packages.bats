#!/usr/bin/env bats
# What users install: make install, the Debian package, the crate, and a clone on a bare Debian.

load helpers

setup_file() {
	needs_root
}

# The main job, with a program of the user's own.
check_main_job() {
	gcc "${@:2}" -o mine "$ROOT/examples/test1.c"
	for ENGINE in inproc kernel; do
		RUST_PERF=$1 trace -b add -- ./mine 5
		expect_totals count=5
	done
}

@test "a clone of a git URL installs, works away from its checkout, and uninstalls" {
	git clone -q "file://$ROOT" clone
	make -s -C clone -j2 install PREFIX="$SCRATCH/prefix"
	mv clone away
	check_main_job prefix/bin/rust_perf "$(PKG_CONFIG_PATH=prefix/share/pkgconfig pkg-config --cflags rust_perf | xargs)"
	expect_contains "$(prefix/bin/rust_perf -v -b add -- ./mine 1 2>&1)" "prefix/lib/rust_perf/librust_perf_agent.so"
	expect_contains "$(PATH=$SCRATCH/prefix/bin:$PATH cargo profiler callgrind --bin mine -n 1 -- 1)" "Total Instructions"
	expect_contains "$(MANWIDTH=100 man -l prefix/share/man/man1/rust_perf-record.1)" "--cargo"
	mv away clone
	make -s -C clone uninstall PREFIX="$SCRATCH/prefix"
	expect_equal "$(find prefix ! -type d -o -name '*rust?perf*')" ""
}

@test "bash, zsh and fish complete span names" {
	make -s -C "$ROOT" install PREFIX="$SCRATCH/prefix"
	export PATH=$SCRATCH/prefix/bin:$PATH
	line="rust_perf -n $BUILD/examples/test1 -b"
	expect_equal "$(COMP_LINE="$line add,test1:s" COMP_POINT=999 bash -c \
		'. prefix/share/bash-completion/completions/rust_perf; _rust_perf; echo "${COMPREPLY[@]}"')" sub
	expect_equal "$(fish --no-config -c "source prefix/share/fish/vendor_completions.d/rust_perf.fish; complete -C '$line lo'")" loop
	printf 'fpath=(%s $fpath); autoload compinit; compinit -u; PS1=ready\n' "$SCRATCH/prefix/share/zsh/site-functions" >.zshrc
	tmux -S tmux new-session -d -x 200 "ZDOTDIR=$SCRATCH timeout 20 zsh"
	eventually sh -c 'tmux -S tmux capture-pane -p | grep -q ready'
	tmux -S tmux send-keys "$line su" Tab --dur Tab
	eventually sh -c 'tmux -S tmux capture-pane -p | grep -q "b sub --duration"'
	tmux -S tmux kill-server
}

@test "the crate packages" {
	cargo package --quiet --workspace --all-features --allow-dirty --manifest-path "$ROOT/rust/Cargo.toml" --target-dir target
	tar tf target/package/rust-perf-probe-[0-9]*.crate | grep -q README.md
}

in_tree() {
	unshare --mount --pid --fork sh -c 'mount --rbind tree tree && mount -t proc proc tree/proc && mount --rbind /sys tree/sys &&
		mount --rbind /dev tree/dev && cd tree && pivot_root . mnt && exec env -i PATH=/usr/sbin:/usr/bin sh -c "$0"' "$1"
}

@test "on a bare Debian the package installs and works, and make demo and make test pass" {
	make -s -C "$ROOT" deb
	lintian --allow-root --fail-on error,warning "$BUILD"/rust-perf_*.deb
	debootstrap --variant=minbase --include=make bookworm tree "$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm' | head -n 1)" >log
	cp /etc/hosts tree/etc
	cp -r /etc/apt/apt.conf.d tree/etc/apt
	cp "$BUILD"/rust-perf_*.deb tree/package.deb
	cp "$BUILD/examples/test1" tree
	in_tree 'apt-get update && apt-get install -y --no-install-recommends /package.deb' >log
	in_tree 'for engine in inproc kernel; do rust_perf --engine $engine -b add -- /test1 5; done' >log
	expect_equal "$(grep -c 'count: 5$' log)" 2
	in_tree 'apt-get purge -y --autoremove rust-perf' >log
	git clone -q "file://$ROOT" tree/clone
	expect_contains "$(in_tree 'cd clone && make demo' 2>&1)" "Latency matrix"
	in_tree 'cd clone && CI=true make test' >log 2>&1 || fail "$(grep -A 12 '^not ok' log)" "$(tail log)"
}
