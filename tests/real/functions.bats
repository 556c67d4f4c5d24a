#!/usr/bin/env bats
# -f and --slow on release builds of Rust programs, and on a library of Debian's.

ENGINE=kernel
load ../helpers

build_traced() {
	rustc --edition 2021 --crate-name traced -O -C debuginfo=1 -o traced "$@" "$ROOT/tests/real/traced/src/main.rs"
}

@test "a recursive function, and one that panics in a quarter of its calls, are counted exactly" {
	for flags in "-C lto=off" "-C symbol-mangling-version=v0 -C lto=fat"; do
		read -ra words <<<"$flags"
		build_traced "${words[@]}"
		expect_equal "$(trace -f traced::fib -f traced::vm::Range::get -f traced::vm::Range::item -- ./traced)" "$(./traced)"
		expect_counts "fn:traced::fib=1973 fn:traced::vm::Range::get=2 fn:traced::vm::Range::item=1"
		trace -f traced::vm::Range::get --by symbol -- ./traced
		expect_equal "$(totals 'map(.count)')" "[1,1]"
		expect_equal "$(trace -f traced::risky -- ./traced panics)" "$(./traced panics)"
		expect_totals "count=750 abandoned=250"
		trace -f traced::doubled -- ./traced
		expect_gaps "- fn:traced::doubled"
	done
}

@test "over 500 functions of a real program are timed at once, and it is unharmed" {
	cargo build --quiet --release --locked --manifest-path "$ROOT/bench/parser/Cargo.toml" --target-dir "$BUILD/cargo"
	for program in parser-bench service; do
		private_copy "$BUILD/cargo/release/$program"
		expect_equal "$(trace -f '*::*' -- "./$NAME" 20)" "$("./$NAME" 20)"
		expect_equal "$(totals '[length >= 500, (map(.count) | add > 1000), (map(.unmatched + .dropped) | add)]')" "[true,true,0]"
	done
}

@test "a function of a stripped Debian library is timed" {
	cp -L /usr/lib/*-linux-gnu/liblzma.so.5 .
	private_copy /usr/bin/xz
	for name in a b c; do seq 10000 >$name; done
	LD_LIBRARY_PATH=$PWD trace -f lzma_stream_encoder -f lzma_code -- "./$NAME" -T1 a b c
	expect_equal "$(totals 'map([.span, .count >= 3, .abandoned + .unmatched + .in_flight])')" \
		'[["fn:lzma_code",true,0],["fn:lzma_stream_encoder",true,0]]'
	expect_equal "$(totals '.[1].count') $(xz -dc a.xz | tail -n 1)" "3 10000"
}

@test "slow calls of a Rust release build have their callers, with no frame pointers" {
	build_traced
	trace -f traced::handle --slow 200ms -- ./traced slow
	expect_totals count=100003
	expect_equal "$(jq -sc 'map(select(.type == "slow") | [.args[0], (.stack[1] | test("^traced::serve \\(.*main.rs:[0-9]+\\)$")),
		.is_stack_cut, .blocked_ns > 200e6]) | sort' out.json)" "[[20000,true,false,true],[50000,true,false,false],[80000,true,false,true]]"
}
