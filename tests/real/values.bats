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
	for level in 0 2; do
		clang++ -std=c++17 -g -fstandalone-debug -O$level -o program "$SOURCES/values.cpp"
		ENGINE=inproc expect_table_of_values cpp ./program
	done
}

@test "Rust's strings, paths, slices, enums and pointers are read" {
	rustc --edition 2021 -g -O -o program "$SOURCES/values.rs"
	ENGINE=kernel expect_table_of_values rs ./program
	rustc --edition 2021 -g -Csymbol-mangling-version=v0 -o program "$SOURCES/values.rs"
	ENGINE=inproc expect_table_of_values rs ./program
}

@test "no parameter or result of a made-up program is misread, and few are refused" {
	for build in "rustc --edition 2021" "rustc --edition 2021 -O" "clang -O2" "clang -Os -fno-omit-frame-pointer" "gcc -O0"; do
		read -ra words <<<"$build"
		RUST_PERF=$RUST_PERF "$BATS_TEST_DIRNAME/random_values.py" 1 70 "${words[@]}" >log
		read -r right _ refused _ wrong _ < <(tail -n 1 log)
		((wrong == 0 && right > 2 * refused)) || fail "$build: $(cat log)"
	done
}

@test "nothing is made up for a parameter that is only assigned, or an array with no bound" {
	cat >odd.c <<-'END'
		#include <stdlib.h>
		#include <string.h>
		struct blob { int few[2], size; unsigned char bytes[]; };
		long (*volatile other)(long) = labs;
		__attribute__((noinline)) static long assigns(long *from, long to) { to = *from; return other(to) + to; }
		__attribute__((noinline)) void look(struct blob *blob, const char *name) { other((long)blob + (long)name); }
		__attribute__((noinline)) void again(const char *name) { other((long)name); }
		int main(int argc, char **argv) {
			struct blob *blob = calloc(1, 64);
			long number = argc;
			blob->size = 2;
			memcpy(blob->bytes, "abcd", 4);
			look(blob, argv[1]);
			again(argv[1]);
			return assigns(&number, rand()) != 2 * argc;
		}
	END
	clang -O2 -g -o odd odd.c
	expect_error 1 'optimised it away' -f assigns --by to -- ./odd
	expect_error 1 'it has no length' -f look --by 'len(blob->bytes)' -- ./odd
	for check in 'str(blob->bytes,blob->size) ab=1' 'str(blob->bytes) abcd=1' 'blob->bytes[3] 100=1' 'blob->few[2] '; do
		trace -f look --by "${check% *}" -- ./odd
		expect_equal "${check% *} $(labels)" "$check"
	done
	for check in '128 [[1,0]]' '129 [[0,1]]'; do
		trace --start fn:look --end fn:again --key name -- ./odd "$(printf "%${check% *}s" x)"
		expect_equal "$(totals 'map([.count, .dropped])')" "${check#* }"
	done
}

@test "a Rust value whose place depends on repr(C) or extern \"C\" is read only if that place is sure" {
	cat >pairs.rs <<-END
		use std::hint::black_box;
		#[repr(C)] struct Fixed(u32);
		struct Plain(u32);
		#[inline(never)] fn packed(n: u32) -> Option<Fixed> { black_box(Some(Fixed(n))) }
		#[inline(never)] fn paired(n: u32) -> Option<Plain> { black_box(Some(Plain(n))) }
		#[repr(C)] #[derive(Clone, Copy)] struct Big(&'static [u64; 2], u64, u64);
		#[no_mangle] #[inline(never)] extern "C" fn few(a: u64, b: u64, c: u64, d: u64, e: u64, big: Big) -> u64 { black_box(&big); a + b + c + d + e }
		#[no_mangle] #[inline(never)] extern "C" fn many(a: Big, b: Big, c: Big, big: Big) { black_box((&a, &b, &c, &big)); }
		fn main() {
		    let big = Big(&[8, 9], 5, 6);
		    black_box((packed(black_box(7)), paired(black_box(7))));
		    black_box(few as extern "C" fn(u64, u64, u64, u64, u64, Big) -> u64)(1, 2, 3, 4, 5, big);
		    black_box(many as extern "C" fn(_, _, _, _))(big, big, big, big);
		}
	END
	rustc -g -O -A dead_code pairs.rs
	trace -f paired --by result.0 -- ./pairs
	expect_equal "$(labels)" 7=1
	expect_error 1 'depends on #[repr(C)]' -f packed --by result.0 -- ./pairs
	trace -f few --by big.1 -- ./pairs
	expect_equal "$(labels)" 5=1
	expect_error 1 'cannot use --by big.1' -f many --by big.1 -- ./pairs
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
	expect_error 1 'did you mean "handlers::get_user"' -f get_usr -- "$BUILD/cargo/release/handlers"
	run -0 "$RUST_PERF" -f pause --summary -- "$BUILD/cargo/release/handlers"
	expect_contains "$output" "pause is a function of a library; for the program's own, write handlers::pause"
}
