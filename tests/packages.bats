#!/usr/bin/env bats
# What users install: the archive, make install, the Debian package, the crate, and a clone on a bare Debian.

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
	expect_contains "$(fish --no-config -c "source prefix/share/fish/vendor_completions.d/rust_perf.fish; complete -C '$line '")" test1:sub
	printf 'fpath=(%s $fpath); autoload compinit; compinit -u; PS1=ready\n' "$SCRATCH/prefix/share/zsh/site-functions" >.zshrc
	tmux -S tmux new-session -d -x 200 "ZDOTDIR=$SCRATCH timeout 20 zsh"
	eventually sh -c 'tmux -S tmux capture-pane -p | grep -q ready'
	tmux -S tmux send-keys "$line su" Tab --dur Tab
	eventually sh -c 'tmux -S tmux capture-pane -p | grep -q "b sub --duration"'
	tmux -S tmux kill-server
}

@test "the crate packages" {
	cargo package --quiet --workspace --all-features --allow-dirty --manifest-path "$ROOT/rust/Cargo.toml" --target-dir target
	tar tf target/package/rust-perf-probe-[0-9]*.crate >listed
	for name in README.md LICENSE-MIT LICENSE-APACHE; do grep -q "/$name$" listed; done
	RUSTDOCFLAGS='-D warnings' cargo doc --quiet --no-deps --workspace --all-features --manifest-path "$ROOT/rust/Cargo.toml" --target-dir target
}

# Debian 12's is older still than the crate's rust-version.
@test "the crate and its macros work with Rust 1.63" {
	SUITE=bookworm "$ROOT/scripts/unpack-packages" "$(dpkg --print-architecture)" old rustc
	libraries=$PWD/old/usr/lib/$(uname -m)-linux-gnu
	loader=$(echo "$libraries"/ld-linux*.so.?)
	old_rustc() { "$loader" --library-path "$libraries:$PWD/old/usr/lib" old/usr/bin/rustc --sysroot old/usr --edition 2021 -L . "$@"; }
	old_rustc --crate-type proc-macro --extern proc_macro --crate-name rust_perf_probe_macros "$ROOT/rust/macros/src/lib.rs"
	old_rustc --crate-type rlib --cfg 'feature="enabled"' --cfg 'feature="macros"' --extern rust_perf_probe_macros \
		--crate-name rust_perf_probe "$ROOT/rust/src/lib.rs"
	old_rustc --crate-type rlib --extern rust_perf_probe --crate-name guards_library "$ROOT/tests/real/rust/library/src/lib.rs"
	old_rustc --cfg 'feature="enabled"' --extern rust_perf_probe --extern guards_library -o guards "$ROOT/tests/real/rust/src/main.rs"
	trace -b '*' -- ./guards
	expect_totals count=1011
}

@test "the source compiles with Debian 11's glibc and kernel headers, and Fedora's demangle.h" {
	SUITE=bullseye "$ROOT/scripts/unpack-packages" "$(dpkg --print-architecture)" old libc6-dev
	[ ! -e "old/usr/include/$(uname -m)-linux-gnu/sys/pidfd.h" ]
	ln -s /usr/include/{bpf,elfutils,event2,lzma,unistring,Zydis,Zycore} /usr/include/libiberty/{demangle,libiberty,ansidecl}.h \
		/usr/include/{dwarf,gelf,libelf,lzma,zstd,zstd_errors,zlib,zconf,libdeflate,jansson,jansson_config,unistr,unitypes,uniwidth,curses,ncurses_dll,unctrl,term}.h old/usr/include
	make -s -j2 -C "$ROOT" BUILD="$SCRATCH/build" CFLAGS=-O0 CPPFLAGS=-U_FORTIFY_SOURCE HARDENING= CHECK_TOOLS=true \
		CC="gcc --sysroot=$PWD/old" CLANG="clang --sysroot=$PWD/old -isystem $PWD/old/usr/include/$(uname -m)-linux-gnu" "$SCRATCH/build/librust_perf.a"
}

unpack_archive() {
	archive=$BUILD/rust_perf-$("$RUST_PERF" --version | cut -d ' ' -f 2)-$(uname -m).tar.gz
	mkdir unpacked
	tar xf "$archive" -C unpacked --strip-components=1
}

@test "the archive is small, and has a licence for each library, the header, the crate and the manual" {
	unpack_archive
	[ "$(stat -c %s "$archive")" -lt 10000000 ]
	[ "$(stat -c %s unpacked/bin/rust_perf)" -lt 10000000 ]
	for name in libc6 libbpf1 libdw1 libevent-dev libzydis-dev LGPL-2.1; do [ -s unpacked/share/doc/rust-perf/licences/$name ]; done
	check_main_job unpacked/bin/rust_perf "$(PKG_CONFIG_PATH=unpacked/share/pkgconfig pkg-config --cflags rust_perf | xargs)"
	expect_contains "$(MANWIDTH=100 man -l unpacked/share/man/man1/rust_perf-cmp.1)" "--runs"
	grep -qxF '.B \-b, \-\-span SPANS' unpacked/share/man/man1/rust_perf-cmp.1
	[ -s unpacked/share/man/man1/rust_perf-live.1 ]
	cargo new --quiet --vcs none user
	echo 'rust-perf-probe = { path = "../unpacked/share/rust_perf/crate" }' >>user/Cargo.toml
	echo 'fn main() { let _timer = rust_perf_probe::span!(user, all); }' >user/src/main.rs
	RUST_PERF=unpacked/bin/rust_perf trace -b all --cargo --manifest-path user/Cargo.toml
	expect_totals count=1
}

@test "the static rust_perf passes the end-to-end tests" {
	unpack_archive
	mkdir static
	cp -a unpacked/bin/* unpacked/lib/rust_perf/*.so "$BUILD"/{churner,targets,examples,bench,sanitized} static
	env -i PATH="${PATH#"$BATS_LIBEXEC:"}" HOME="$HOME" "$ROOT/tests/run" static e2e harm >log 2>&1 3>&- || fail "$(grep -A 12 '^not ok' log)"
	expect_equal "$(grep '# skip' log | grep -vc 'is static')" 0
}

@test "the static rust_perf works in a root with no library" {
	unpack_archive
	mkdir -p tree/{proc,sys,dev,mnt,tmp}
	cp unpacked/bin/rust_perf tree
	gcc -static -O2 -I"$ROOT/include" -o tree/test1 "$ROOT/examples/test1.c"
	cat >bare <<-'END'
		#!/bin/sh
		exec unshare --mount sh -c 'for name in proc sys dev; do mount --rbind /$name tree/$name; done && exec chroot tree /rust_perf "$@"' - "$@"
	END
	chmod +x bare
	RUST_PERF=$PWD/bare
	for options in "-b add" "-f main" "-b add --slow 1ms"; do
		# shellcheck disable=SC2086
		SUDO_UID=65534 SUDO_GID=65534 ./bare $options --format json -- /test1 5 >out.json
		expect_totals "count=$([ "$options" = "-f main" ] && echo 1 || echo 5)"
	done
	expect_equal "$(of slow 'map(.where[0].state) | unique')" '["blocked"]'
	iconv -t UTF-16 out.json >tree/wide.json
	expect_contains "$(./bare matrix wide.json)" fn_add
	expect_contains "$(./bare list /test1)" add__start
	./bare record -b add /test1 3
	expect_equal "$(./bare report --format json | jq .calls)" 3
	expect_contains "$(./bare sample --wall /test1 3 && ./bare dump --flame-graph)" main
	expect_contains "$(./bare cmp --runs 2 -b add /test1 /test1 -- 2)" "test1:add p50"
	expect_contains "$(TERM=xterm-256color script -qec './bare top -d 0.3 -i 0.1 -- /test1' /dev/null </dev/null)" test1:add
	run -0 ./bare doctor
	expect_equal "$(grep -c -e ': works$' -e 'attach: yes' <<<"$output")" 3
	start test1.log chroot tree /test1
	start served ./bare --engine inproc -p "$PID" -b add --listen 0
	eventually grep -q serving served
	eventually sh -c 'curl -s "$(grep -o "http://[^ ]*" served)" | grep -q "_count{.*} [1-9]"'
	interrupt "$PID"
}

in_tree() {
	unshare --mount --pid --fork sh -c 'mount --rbind tree tree && mount -t proc proc tree/proc && mount --rbind /sys tree/sys &&
		mount --rbind /dev tree/dev && cd tree && pivot_root . mnt && exec env -i PATH=/usr/sbin:/usr/bin sh -c "$0"' "$1"
}

# make_tree SUITE
make_tree() {
	debootstrap --variant=minbase --include=make "$1" tree "$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm' | head -n 1)" >log
	cp /etc/hosts tree/etc
	cp -r /etc/apt/apt.conf.d tree/etc/apt
}

@test "on a bare Debian 13 a clone builds, and both engines count" {
	make_tree trixie
	git clone -q "file://$ROOT" tree/clone
	expect_contains "$(in_tree 'cd clone && make demo' 2>&1)" "Latency matrix"
	in_tree 'cd clone/build && ./rust_perf doctor &&
		for engine in inproc kernel; do ./rust_perf --engine $engine -b add -f main -- examples/test1 5; done' >log
	expect_equal "$(grep -c -e ': works$' -e 'count: 5$' -e 'count: 1$' log)" 6
}

@test "on a bare Debian 12 the package installs and works, and make demo and make test pass" {
	rm -f "$BUILD"/rust-perf_*.deb
	make -s -C "$ROOT" deb
	lintian --allow-root --fail-on error,warning "$BUILD"/rust-perf_*.deb
	make_tree bookworm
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
