#!/usr/bin/env bats
# Functions whose names differ in little, or that stand for several others.

load ../helpers

counts() {
	totals 'map("\(.span[3:])=\(.count)") | sort | join("|")'
}

# rows REGEX FILE: the names in a table of samples that match, sorted, with bars between them.
rows() {
	sed -n 's/.*%  //p' "$2" | grep -E "$1" | LC_ALL=C sort | paste -sd '|'
}

@test "an indirect function is timed in a program that is not position independent" {
	echo 'volatile int sink, choice = 1;
		static void narrow(void) { sink += 1; sink += 2; }
		static void wide(void) { sink += 3; sink += 4; }
		static void *pick(void) { return choice ? wide : narrow; }
		void work(void) __attribute__((ifunc("pick")));
		int main(void) { for (int i = 0; i < 100; i++) work(); }' | gcc -xc -O2 -fno-pie -no-pie -o fixed -
	trace -f work -- ./fixed
	expect_counts fn:work=100
	echo '#include <math.h>
		int main(void) { for (int i = 0; i < 100; i++) sin(i); }' | gcc -xc -fno-builtin -static -o alone - -lm
	trace -f sin -- ./alone
	expect_counts fn:sin=100
}

@test "methods that differ only in const or & each get a row, and are one span" {
	local flags
	echo 'static volatile long sink;
		#define SPIN(n) { for (long i = 0; i < 20000000; i++) sink += n; }
		struct Row {
			__attribute__((noinline)) void get() SPIN(1)
			__attribute__((noinline)) void get() const SPIN(2)
			__attribute__((always_inline)) void take() const & SPIN(3)
			__attribute__((always_inline)) void take() && SPIN(4)
		};
		int main() { Row row; row.get(); ((const Row &)row).get(); row.take(); Row().take(); }' >row.cpp
	for flags in g++ clang++; do
		$flags -O1 -g -o row row.cpp
		"$RUST_PERF" sample --hz 4000 ./row >summary
		expect_equal "$(rows Row summary)" "Row::get()|Row::get() const|Row::take() &&|Row::take() const &"
	done
	"$RUST_PERF" report -F Row::get >kept
	expect_equal "$(rows Row kept)" "Row::get()|Row::get() const"
	trace -f Row::get -- ./row
	expect_counts fn:Row::get=2
	trace -f 'Row::get() const' -- ./row
	expect_equal "$(totals 'map(.count)')" "[1]"
}

@test "Rust's names beyond ASCII read alike with both manglings" {
	local mangling
	echo 'use std::hint::black_box;
		struct Größe;
		trait Maß { fn ändern(&self); }
		impl Maß for Größe { #[inline(never)] fn ändern(&self) { black_box(1); } }
		impl Maß for u128 { #[inline(never)] fn ändern(&self) { black_box(3); } }
		#[inline(never)] fn 計算𠮷() { black_box(2); }
		fn main() { Größe.ändern(); 1u128.ändern(); 計算𠮷(); }' >app.rs
	for mangling in legacy v0; do
		RUSTC_BOOTSTRAP=1 rustc -O -A warnings -Z unstable-options -C symbol-mangling-version=$mangling app.rs
		trace -f 'app::Maß::*' -f app::計算𠮷 -- ./app
		expect_equal "$(counts)" "<app::Größe as app::Maß>::ändern=1|<u128 as app::Maß>::ändern=1|app::計算𠮷=1"
	done
}

@test "the summary of samples has no two rows that read alike" {
	echo 'static volatile long sink;
		template <int N> __attribute__((noinline)) void twice() { for (long i = 0; i < 20000000; i++) sink += N; }
		template <int N> __attribute__((noinline)) void once() { for (long i = 0; i < 20000000; i++) sink += N; }
		int main() { twice<1>(); twice<2>(); once<3>(); }' | g++ -xc++ -O1 -o instances -
	"$RUST_PERF" sample --hz 4000 ./instances >summary
	expect_equal "$(rows '^(once|twice)' summary)" "once|twice<1>|twice<2>"
	expect_error 2 '--top "0"' sample --top 0 ./instances
}

@test "a sanitizer's reallocarray counts" {
	echo '#include <stdlib.h>
		void *volatile kept;
		__attribute__((noinline)) void grow(void) { kept = reallocarray(kept, 10, 7); }
		int main(void) { for (int i = 0; i < 5; i++) grow(); }' | gcc -xc -O1 -fsanitize=leak -o checked -
	trace -f grow --allocations -- ./checked
	expect_equal "$(totals 'map([.allocations, .allocated_bytes])')" "[[5,350]]"
}

@test "the code that a signal's handler returns to has its name" {
	local compiler
	echo '#include <signal.h>
		static volatile long sink;
		static void handler(int number) { for (long i = 0; i < 20000000; i++) sink += number; }
		int main(void) { signal(SIGUSR1, handler); return raise(SIGUSR1); }' >raises.c
	for compiler in gcc musl-gcc; do
		$compiler -O1 -static -o raises raises.c
		"$RUST_PERF" sample --hz 4000 ./raises
		expect_equal "$("$RUST_PERF" dump --flame-graph | grep -oE '[^;]*;handler' | sort -u)" "__restore_rt;handler"
	done
}

@test "a pattern finds a function that has an ABI tag, as one does that returns a string" {
	local pattern
	echo '#include <string>
		namespace app { std::string title() { return "a"; } }
		int main() { app::title(); app::title(); }' | g++ -xc++ -o tagged -
	for pattern in '*::title' '^app::title$'; do
		trace -f "$pattern" -- ./tagged
		expect_equal "$(counts)" "app::title[abi:cxx11]=2"
	done
}
