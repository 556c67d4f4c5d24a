#!/usr/bin/env bats
# Values by name in C++ and Rust, and from more compilers than e2e/engines/values.bats has.

load ../value_helpers

SOURCES=$ROOT/tests/targets

@test "C's values are read in unoptimised code, and with split debug information" {
	for build in "gcc -O0" "clang -O0" "clang -O2 -gsplit-dwarf"; do
		$build -g -D_GNU_SOURCE -I "$ROOT/include" -o program "$SOURCES/values.c"
		ENGINE=inproc expect_table_of_values c ./program
	done
}

@test "C++'s strings, vectors, smart pointers and optionals are read" {
	g++ -std=c++17 -g -O2 -o program "$SOURCES/values.cpp"
	ENGINE=kernel expect_table_of_values cpp ./program
	clang++ -std=c++17 -g -O0 -o program "$SOURCES/values.cpp"
	ENGINE=inproc expect_table_of_values cpp ./program
}

@test "Rust's strings, paths, slices, enums and pointers are read" {
	rustc --edition 2021 -g -O -o program "$SOURCES/values.rs"
	ENGINE=kernel expect_table_of_values rs ./program
	rustc --edition 2021 -g -Csymbol-mangling-version=v0 -o program "$SOURCES/values.rs"
	ENGINE=inproc expect_table_of_values rs ./program
}

@test "a Rust result whose place depends on repr(C) is read only if a caller shows the place" {
	cat >pairs.rs <<-END
		use std::hint::black_box;
		#[repr(C)] struct Fixed(u32);
		struct Plain(u32);
		#[inline(never)] fn packed(n: u32) -> Option<Fixed> { black_box(Some(Fixed(n))) }
		#[inline(never)] fn paired(n: u32) -> Option<Plain> { black_box(Some(Plain(n))) }
		fn main() { black_box((packed(black_box(7)), paired(black_box(7)))); }
	END
	rustc -g -O -A dead_code pairs.rs
	trace -f paired --by result.0 -- ./pairs
	expect_equal "$(labels)" 7=1
	expect_error 1 'depends on #[repr(C)]' -f packed --by result.0 -- ./pairs
}

@test "a poll has the parameters of its async fn, but none that may have been freed" {
	rustc --edition 2021 -g -O "$SOURCES/polls.rs"
	ENGINE=kernel expect_table_of_values polls ./polls
	rustc --edition 2021 -g "$SOURCES/polls.rs"
	ENGINE=inproc expect_table_of_values polls ./polls
}

@test "the polls of an async fn are timed in a program whose std is a library" {
	rustc --edition 2021 -O -Cprefer-dynamic -Crpath "$SOURCES/polls.rs"
	expect_unharmed trace -f polls::borrowed -- ./polls
	expect_equal "$(totals 'map([.count, .polls])')" '[[6,6]]'
}

@test "an axum service is timed by handler, with no change" {
	for ENGINE in inproc kernel; do
		expect_unharmed trace -f health,handlers::get_user,checkout,handlers::pause -- "$BUILD/cargo/release/handlers"
		expect_equal "$(totals 'map("\(.span)=\(.count)/\(.polls)") | sort | join(" ")')" \
			"fn:handlers::checkout=21/21 fn:handlers::get_user=10/10 fn:handlers::health=3/3 fn:handlers::pause=38/38"
	done
	run -0 "$RUST_PERF" -f 'handlers::*' --summary -- "$BUILD/cargo/release/handlers"
	expect_contains "$output" "fn:handlers::get_user  (polls)"
}
