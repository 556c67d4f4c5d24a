#!/usr/bin/env bats
# --allocations with Rust's global allocators, and with one that is linked in.

load ../helpers

setup_file() {
	rustc -O --edition 2021 --crate-type rlib --crate-name rust_perf_probe --cfg 'feature="enabled"' --cap-lints allow \
		--out-dir "$BATS_FILE_TMPDIR" "$ROOT/rust/src/lib.rs"
}

# Usage: expect_allocations EXPECTED RUSTC_OPTION...
expect_allocations() {
	rustc --edition 2021 -L "$BATS_FILE_TMPDIR" --extern rust_perf_probe "${@:2}" -o program "$ROOT/tests/targets/global_allocator.rs"
	expect_unharmed trace -b work --allocations -- ./program
	expect_equal "${*:2}: $(totals '.[0] | "\(.count) \(.allocations)/\(.allocated_bytes)"')" "${*:2}: 10 $1"
}

@test "System and a wrapper around it count, also stripped" {
	expect_allocations 30/3080 -O -Cstrip=symbols
	expect_allocations 30/3080 --cfg wrapper
	expect_allocations 30/3080 --cfg wrapper -O
	expect_allocations 30/3080 --cfg wrapper -O -Cstrip=symbols
	expect_gaps ""
}

@test "an allocator of the program's own counts, and what it leaves to System counts once" {
	expect_allocations 30/3080 --cfg own
	expect_allocations 30/3080 --cfg own --cfg apart -O -Csymbol-mangling-version=v0
	expect_allocations 30/3080 --cfg mixed --cfg apart -O
	RUST_PERF=$ROOT/tests/attached trace -b work --allocations -- ./program
	expect_equal "$(totals '.[0].allocations')" 30
	expect_gaps ""
}

@test "one that was inlined or stripped is unknown, and a gap says why" {
	expect_allocations null/null --cfg mixed -O
	expect_contains "$(of gap '.[0].reason')" "global allocator was inlined"
	expect_allocations null/null --cfg own -O -Clto=fat
	expect_contains "$(of gap '.[0].reason')" "global allocator was inlined"
	expect_allocations null/null --cfg mixed --cfg fallback -O -Cstrip=symbols
	expect_contains "$(of gap '.[0].reason')" "not stripped"
}

@test "a program or library that is linked between jemalloc and operator new is not taken for their helper" {
	g++ -O2 -I"$ROOT/include" -fPIC -c -o program.o -xc++ - <<-'END'
		#include <probe.h>
		long *volatile kept;
		__attribute__((noipa)) void deeper() { volatile char room[4096]; room[0] = 0; kept = new long; }
		int main() { PROBE_SCOPE(a, work); for (int i = 0; i < 10; i++) { kept = new long; deeper(); } }
	END
	g++ -static-libstdc++ -o program -Wl,-u,malloc -l:libjemalloc_pic.a program.o
	g++ -static-libstdc++ -shared -o libwork.so -Wl,-u,malloc -l:libjemalloc_pic.a program.o
	gcc -o loader "$PWD/libwork.so"
	for program in program loader; do
		expect_unharmed trace -b work --allocations -- ./$program
		expect_equal "$program $(totals '.[0] | "\(.allocations)/\(.allocated_bytes)"')" "$program 20/160"
	done
}

@test "an entry that jumps to another counts at each turn of a loop" {
	g++ -O2 -I"$ROOT/include" -c -o program.o -xc++ - <<-'END'
		#include <malloc.h>
		#include <probe.h>
		void *volatile kept;
		#define REPEAT(request) for (volatile int i = 0; i < 10; i = i + 1) kept = request
		int main() { PROBE_SCOPE(a, work); REPEAT(new char[64]); REPEAT(memalign(64, 64)); REPEAT(valloc(64)); }
	END
	for library in jemalloc mimalloc tcmalloc_minimal; do
		g++ -o program program.o -l$library
		trace -b work --allocations -- ./program
		expect_equal "$library $(totals '.[0] | "\(.allocations)/\(.allocated_bytes)"')" "$library 30/1920"
	done
}

@test "one place that calls different entries in turn counts each request" {
	g++ -O2 -I"$ROOT/include" -c -o program.o -xc++ - <<-'END'
		#include <cstdlib>
		#include <new>
		#include <probe.h>
		void *(*volatile entries[])(size_t) = {malloc, operator new, malloc, operator new[]};
		void *volatile kept;
		int main() { PROBE_SCOPE(a, work); for (volatile int i = 0; i < 100; i = i + 1) kept = entries[i % 4](32); }
	END
	for library in c jemalloc mimalloc tcmalloc_minimal; do
		g++ -o program program.o -l$library
		trace -b work --allocations -- ./program
		expect_equal "$library $(totals '.[0] | "\(.allocations)/\(.allocated_bytes)"')" "$library 100/3200"
	done
}

@test "an operator new that has a helper counts once, also beside jemalloc or a name like tcmalloc's" {
	g++ -O1 -c -o program.o -xc++ - <<-'END'
		#include <cstdlib>
		extern "C" void *rtc_malloc(size_t size) { return malloc(size); }
		void *volatile kept;
		__attribute__((noipa)) static void *take(size_t size) { return kept = malloc(size); }
		__attribute__((noipa)) void *operator new(size_t size) { return kept = take(size); }
		__attribute__((noipa)) void work() { kept = new long; }
		int main() { for (int i = 0; i < 10; i++) work(); }
	END
	for library in c :libjemalloc_pic.a; do
		g++ -o program program.o -l$library
		trace -f work --allocations -- ./program
		expect_equal "$library $(totals '.[0].allocations')" "$library 10"
	done
}
