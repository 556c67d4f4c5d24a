#!/usr/bin/env bats
# Recordings beside uftrace, measureme, Cargo and a browser.

load ../trace_helpers

ORACLE=$BUILD/cargo/release/measureme_oracle

peer() {
	uftrace record --no-libcall --no-event -d peer.data "$@"
}

peer_replayed() {
	uftrace replay --no-pager -d "$@" | shape
}

# Some processors count in steps of 10 ns, and uftrace leaves a duration of 0 out.
blank_zeros() {
	sed 's/^   0.000 us/           /'
}

# build_traced RUSTC_FLAGS...
build_traced() {
	RUSTC_BOOTSTRAP=1 rustc --edition 2021 --crate-name traced -Z instrument-mcount -o traced "$@" "$ROOT/tests/real/traced/src/main.rs"
}

@test "uftrace and rust_perf see the same calls in C, and read each other's output" {
	for scene in tree "numbers 10" "tails 5"; do
		read -ra words <<<"$scene"
		rm -rf ours.data
		peer "$CALLS" "${words[@]}"
		"$RUST_PERF" record "$CALLS" "${words[@]}"
		"$RUST_PERF" dump --uftrace ours.data
		expect_equal "$(replayed)" "$(peer_replayed peer.data)"
		expect_equal "$("$RUST_PERF" replay peer.data | blank_zeros)" "$(uftrace replay -d peer.data)"
		expect_equal "$(uftrace replay -d ours.data)" "$("$RUST_PERF" replay | blank_zeros)"
		expect_equal "$("$RUST_PERF" graph peer.data | tail -n +5)" "$(uftrace graph -d peer.data | tail -n +5)"
	done
}

@test "the filters do what uftrace's do" {
	peer "$CALLS" tree
	for filters in "-F other" "-N inner" "-D 3" "-F outer -D 2" "-F outer -F inner -D 2" "-F tree -N other" "-F ^in.*"; do
		read -ra words <<<"$filters"
		expect_equal "$(replayed "${words[@]}" peer.data)" "$(peer_replayed peer.data "${words[@]}")"
	done
}

@test "uftrace's threads, processes, libraries and library calls are read" {
	peer "$CALLS" threads 12
	expect_equal "$(calls peer.data)" "fib=1860 main=1 threads=1 worker=4"
	peer "$CALLS" family
	expect_equal "$(calls peer.data)" "family=1 fib=15 inner=1 leaf=3 main=2 numbers=1 other=1"
	gcc -pg -shared -fPIC -I"$ROOT/include" -o library.so "$ROOT/tests/targets/library.c"
	uftrace record -d peer.data "$CALLS" loads ./library.so
	expect_equal "$(figure library_work .calls peer.data) $(figure dlsym .calls peer.data)" "6 3"
}

@test "the calls of a uftrace directory with arguments and return values are read" {
	cat >arguments.c <<-'C'
		#include <stdio.h>
		#include <string.h>
		#include <time.h>
		struct large { long words[9]; };
		long mixed(struct large s, const char *text, long double real) { return strlen(text); }
		long like_a_record(long time, long rest) { return time; }
		int main(void) {
			char text[200] = "";
			struct timespec now;
			for (int i = 0; i < 20000; i++) {
				memset(text, 'x', i % 199);
				text[i % 199] = 0;
				clock_gettime(CLOCK_MONOTONIC, &now);
				mixed((struct large){{i, 40, 41}}, text, i);
				like_a_record(i % 2 ? now.tv_sec * 1000000000L + now.tv_nsec + 100000 : 0, i % 1024);
			}
		}
	C
	for placing in -pie -no-pie; do
		gcc -g -pg $placing -o arguments arguments.c
		for options in -a "-A like_a_record@arg1,arg2 -R mixed@retval" "-a -T mixed@read=proc/statm"; do
			read -ra words <<<"$options"
			uftrace record --no-sched -d peer.data "${words[@]}" ./arguments
			"$RUST_PERF" replay peer.data >ours.txt 2>log
			expect_equal "$(cat log)" ""
			uftrace replay --no-pager --no-args --no-event -d peer.data | cmp - ours.txt
		done
	done
}

@test "plug-ins that share an address in a uftrace directory keep their names" {
	for name in first second third; do
		echo "int $name(int x) { return x; }" | gcc -pg -shared -fPIC -xc - -o $name.so
	done
	gcc -pg -xc -o host - <<-'C'
		#include <dlfcn.h>
		#include <sys/wait.h>
		#include <unistd.h>
		#define CALL(plugin, name) ((int (*)(int))dlsym(plugin, name))(1)
		int main(void) {
			void *plugin = dlopen("./first.so", RTLD_NOW);
			CALL(plugin, "first");
			if (!fork()) {
				CALL(plugin, "first");
				dlclose(plugin);
				return !CALL(dlopen("./third.so", RTLD_NOW), "third");
			}
			wait(0);
			CALL(plugin, "first");
			dlclose(plugin);
			CALL(dlopen("./second.so", RTLD_NOW), "second");
		}
	C
	uftrace record --no-event -d peer.data ./host
	expect_equal "$(grep -o 'base=[0-9a-f]*' peer.data/task.txt | sort -u | wc -l)" 1
	expect_equal "$("$RUST_PERF" replay peer.data | grep -oE '(first|second|third)\(' | tr -d '(' | xargs)" \
		"first first third first second"
}

@test "an rftrace directory gets its symbols and load address from --exe" {
	peer "$CALLS" tree
	base=0x$(head -c 12 peer.data/sid-*.map)
	tid=$(basename peer.data/[0-9]*.dat .dat)
	mkdir hermit
	printf 'Ftrace!\0\4\0\0\0\50\0\1\2\42\0\0\0\0\0\0\0\210\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0cmdline:fake\n' >hermit/info
	printf 'SESS timestamp=0.0 pid=42 sid=00 exename="x"\nTASK timestamp=0.0 tid=1 pid=42\n' >hermit/task.txt
	echo "000000000000-ffffffffffff r-xp 00000000 00:00 0 x" >hermit/sid-00.map
	# No depths, and no last exit.
	perl -0777 -pe 's/(.{8})(.).(.{6})/$1 . ($2 & "\x3f") . "\0$3"/gse; s/.{16}\z//s' "peer.data/$tid.dat" >hermit/1.dat
	expect_equal "$(replayed --exe "$CALLS" hermit)" "$(replayed peer.data)(unfinished)"
	expect_equal "$(info .load_address --exe "$CALLS" hermit)" "$base"
	expect_equal "$(calls --exe "$CALLS" --load-address "$base" hermit)" "$(calls peer.data)"
	expect_contains "$("$RUST_PERF" report hermit 2>&1)" "are processor ticks"
	expect_equal "$(figure tree .total_ns --exe "$CALLS" --tsc-hz 5e8 hermit)" "$(figure tree '.total_ns * 2' peer.data)"
	expect_error 1 "do not fit" report --exe "$TARGETS/names" --tsc-hz 1e9 hermit
}

@test "uftrace and rust_perf see the same calls in Rust" {
	build_traced -Z unstable-options -C symbol-mangling-version=legacy
	peer ./traced
	"$RUST_PERF" record ./traced
	expect_equal "$(replayed)" "$(replayed peer.data)"
	expect_equal "$(replayed -F traced::fib)" "$(peer_replayed peer.data -F traced::fib)"
	"$RUST_PERF" dump --uftrace ours.data
	expect_equal "$(peer_replayed ours.data)" "$(replayed)"
}

@test "Rust programs panic and take backtraces as usual, in every build and mangling" {
	for flags in "-g" "-O" "-O -C lto=fat" "-O -C symbol-mangling-version=v0" "-g -C symbol-mangling-version=v0"; do
		read -ra words <<<"$flags"
		build_traced "${words[@]}"
		record_unharmed ./traced panics
		expect_equal "$(figure traced::risky '[.calls, .unwound] | @csv')" 1000,250
		record_unharmed ./traced backtrace
		record_unharmed ./traced
		expect_equal "$(figure traced::fib .calls)" 1973
		expect_equal "$("$RUST_PERF" live -F traced::vm::Range::item -F 'traced::vm::Range::get' -D 1 ./traced | grep -c '::\(item\|get\).*()')" 3
	done
}

@test "record --cargo builds apart, and keeps the user's flags" {
	cp -r "$ROOT/tests/real/traced" .
	cd traced/src
	RUSTFLAGS="-C debug-assertions=on" run -0 --separate-stderr "$RUST_PERF" record --cargo --release --features loud -- flags
	expect_equal "$output $(figure traced::main .calls)" "true true 1"
	expect_equal "$(ls ../target)" rust_perf
	mkdir ../.cargo
	printf '[build]\nrustflags = ["-Cdebug-assertions=off"]\n' >../.cargo/config.toml
	expect_equal "$("$RUST_PERF" record --cargo -- flags) $(figure traced::main .calls)" "false false 1"
	expect_equal "$("$RUST_PERF" record --cargo --bin second -- "a b" "")" 'second ["a b", ""]'
}

@test "report agrees with measureme's analysis of a rustc self-profile" {
	build_traced -Z self-profile
	"$ORACLE" summarize traced-*.mm_profdata | sort >theirs
	"$RUST_PERF" report --format json traced-*.mm_profdata |
		jq -r 'select(.name | endswith("]") | not) | [.name, .calls, .self_ns] | @tsv' | sort >ours
	[ "$(wc -l <theirs)" -gt 100 ]
	diff theirs ours
}

@test "a measureme profile of version 8 is read, also when it is cut off" {
	"$ORACLE" write old
	expect_equal "$(calls old.mm_profdata)" "inner=4000 mark=2 outer=2"
	expect_equal "$(replayed -D 1 old.mm_profdata) $(info '[.deepest, .threads]' old.mm_profdata)" "outer;outer; [2,2]"
	head -c -9 old.mm_profdata >cut.mm_profdata
	run -0 "$RUST_PERF" report cut.mm_profdata
	expect_contains "$output" "cut off"
}

@test "the flame graph zooms and searches in a browser" {
	"$RUST_PERF" record "$CALLS" tree
	"$RUST_PERF" dump --svg -o flames.svg
	run -0 node "$ROOT/tests/real/browser.js" flames.svg '
		const all = [...document.querySelectorAll(".frame")];
		const shown = () => all.filter((frame) => frame.style.display !== "none").length;
		const inner = all.find((frame) => frame.textContent.startsWith("inner"));
		const before = shown();
		const search = document.querySelector("input");
		inner.dispatchEvent(new MouseEvent("click", { bubbles: true }));
		search.value = "^(leaf|main)$";
		search.dispatchEvent(new Event("input"));
		[before, shown(), Math.round(parseFloat(inner.getAttribute("width"))), document.querySelectorAll(".found").length,
			document.querySelector(".matched").textContent]'
	expect_equal "$(jq -c '[.value, .problems, .requests]' <<<"$output")" '[[10,6,100,4,"Matched: 100.0%"],[],[]]'
}
