#!/usr/bin/env bats
# Whose code a sample is in, and which line: in the summary, and in pprof and annotate beside perf.

load ../trace_helpers

pprof() {
	HOME=$PWD go tool pprof "$@"
}

# expect_rows "NAME..." COMMAND...: the summary's rows with a tenth of the time or more.
expect_rows() {
	"$RUST_PERF" sample --hz 4000 "${@:2}" >summary 2>log
	expect_equal "$(awk '/%/ && $6 + 0 >= 10 && $7 != "[kernel]" { print $7 }' summary | sed 's/.*mem\(set\|cpy\|move\).*/libc/' | sort | xargs)" "$1" ||
		fail "$(cat summary)"
}

write_rust_program() {
	mkdir -p registry/src/index/{dependency-1.0.0,app-1.0.0}/src
	cat >registry/src/index/dependency-1.0.0/src/lib.rs <<-'END'
		#[inline(always)] pub fn inlined(v: &[u32]) -> u32 { v.iter().fold(0, |sum, n| std::hint::black_box(sum ^ n)) }
		#[inline(never)] pub fn called(v: &[u32]) -> u32 { v.iter().copied().fold(0, u32::wrapping_add) }
	END
	cat >app.rs <<-'END'
		use std::hint::black_box;
		#[inline(never)] fn total(v: &[u32]) -> u32 { v.iter().copied().fold(0, u32::wrapping_add) }
		#[inline(never)] fn user(v: &[u32]) -> u32 { dependency::inlined(v) }
		#[inline(never)] fn sorter(v: &[u32]) -> u32 { let mut v = v[..5000].to_vec(); v.sort_unstable(); v[0] }
		#[inline(never)] fn filler(v: &[u32]) -> u32 { black_box(vec![v[1] as u8 | 1; 100000]).len() as u32 }
		#[repr(C)] struct Time(i64, i64);
		extern "C" { fn clock_gettime(clock: i32, time: *mut Time) -> i32; }
		fn cpu_ms() -> i64 { let mut time = Time(0, 0); unsafe { clock_gettime(2, &mut time) }; time.0 * 1000 + time.1 / 1000000 }
		fn main() {
		    let v: Vec<u32> = (0..20000u32).map(|n| n.wrapping_mul(2654435761)).collect();
		    for name in std::env::args().skip(1) {
		        let work = match name.as_str() { "total" => total, "user" => user, "sorter" => sorter, "filler" => filler, _ => dependency::called };
		        let start = cpu_ms();
		        while cpu_ms() < start + 40 { for _ in 0..10 { black_box(work(black_box(&v))); } }
		    }
		}
	END
}

# build_rust SOURCE FLAGS...
build_rust() {
	rustc --edition 2021 --crate-type rlib --crate-name dependency "${@:2}" "$PWD"/registry/src/index/dependency-1.0.0/src/lib.rs
	rustc --edition 2021 --crate-name app --extern dependency=libdependency.rlib "${@:2}" "$1"
}

@test "the summary names a Rust program's own functions, and real calls of libc and of packages" {
	write_rust_program
	for level in line-tables-only 2; do
		build_rust app.rs -O -C debuginfo=$level
		expect_rows "app::sorter app::total app::user dependency::called libc" ./app total user sorter filler called
	done
	grep -q "^Self time includes" summary
	"$RUST_PERF" report | grep -q 'core::.*fold'
	build_rust app.rs -C debuginfo=1
	expect_rows "app::total" ./app total
	cp app.rs registry/src/index/app-1.0.0/src/main.rs
	build_rust "$PWD/registry/src/index/app-1.0.0/src/main.rs" -O -C debuginfo=1
	expect_rows "app::total app::user dependency::called" ./app total user called
}

@test "the summary names a C++ program's own functions, and not the templates in them" {
	mkdir "old (copy)"
	cat >"old (copy)/app.cpp" <<-'END'
		#include <algorithm>
		#include <ctime>
		#include <numeric>
		#include <vector>
		using numbers = std::vector<int>;
		volatile int sink;
		static inline __attribute__((always_inline)) int total(const numbers &v) { return std::accumulate(v.begin(), v.end(), +sink); }
		__attribute__((noinline)) int sorter(numbers v) { std::sort(v.begin(), v.end()); return v[0]; }
		int main()
		{
			numbers v(20000);
			for (unsigned i = 0; i < v.size(); i++) v[i] = i * 2654435761u >> 20;
			while (clock() < 50000) for (int i = 0; i < 20; i++) sink = total(v);
			while (clock() < 100000) sink = sorter(v);
		}
	END
	for build in "g++ -O2 -g" "clang++ -O2 -gline-tables-only" "g++ -O0 -g"; do
		$build -o app "old (copy)/app.cpp"
		expect_rows "sorter total" ./app
	done
}

# Each stretch of a line lasts for many samples, or else two samplers would differ by chance.
@test "pprof and annotate have each line's share as perf has it, and pprof each thread and the source" {
	cat >lines.c <<-'END'
		#define _GNU_SOURCE
		#include <pthread.h>
		#define SPIN(count) for (volatile long i = 0; i < (count); i++)
		static inline __attribute__((always_inline)) void inlined(void)
		{
			SPIN(4500000) {} /* inside */
		}
		static void *serve(void *name)
		{
			pthread_setname_np(pthread_self(), name);
			for (int round = 0; round < 20; round++) {
				SPIN(1500000) {}
				inlined(); /* calling */
				if (*(char *)name == 'd')
					SPIN(10500000) {} /* decoding */
			}
			return 0;
		}
		int main(void)
		{
			pthread_t threads[2];
			pthread_create(threads, 0, serve, "decoder");
			pthread_create(threads + 1, 0, serve, "uploader");
			return pthread_join(threads[0], 0) + pthread_join(threads[1], 0);
		}
	END
	gcc -O1 -g -pthread -o lines lines.c
	"$RUST_PERF" sample --hz 9001 -- perf record -qe cpu-clock:u -F 9973 -o perf.data ./lines >log
	perf report --stdio --dsos lines --percentage relative --sort srcline -F overhead,srcline 2>/dev/null | awk '!/^#/ && /%/ { print $2, $1 + 0 }' >theirs
	"$RUST_PERF" dump --pprof -F serve -o filtered.gz
	"$RUST_PERF" dump --pprof -o whole.gz
	for profile in whole.gz filtered.gz; do
		pprof -top -lines -relative_percentages -focus '^serve$' -ignore kernel $profile | awk -v here="$PWD/" 'sub(here, "", $NF) { print $NF, $2 + 0 }' >$profile.shares
	done
	"$RUST_PERF" annotate '^(serve|inlined)$' --format json | jq -sr '(map(.self_ns) | add) as $all | .[] | "lines.c:\(.line) \(100 * .self_ns / $all)"' >annotate.shares
	for ours in *.shares; do
		expect_equal "$(join <(sort "$ours") <(sort theirs) | awk '$3 > 2 { print $1, ($2 - $3 < 4 && $3 - $2 < 4) }' | xargs)" \
			"lines.c:12 1 lines.c:15 1 lines.c:6 1" || fail "$(cat "$ours" theirs)"
	done
	mkdir elsewhere && cd elsewhere
	pprof -unit ms -list '^serve$' -tagfocus thread=decoder ../whole.gz >decoder
	grep -qE '^ +[0-9.]+ms +[0-9.]+ms +15:.*decoding' decoder
	grep -qE '^ +\. +[0-9.]+ms +13:.*calling' decoder
	pprof -list '^serve$' -tagfocus thread=uploader ../whole.gz | grep -qE '^ +\. +\. +15:.*decoding'
}

# expect_instances FUNCTION LINE: two instances that are heaviest at that line, and one with --short.
expect_instances() {
	heaviest='group_by(.function) | map(max_by(.total_ns).line)'
	"$RUST_PERF" sample --hz 4000 ./app >log 2>&1
	"$RUST_PERF" annotate "$1" --format json >out.json
	expect_equal "$(of line "$heaviest")" "[$2,$2]"
	"$RUST_PERF" annotate "$1" --short --asm --format json >out.json
	expect_equal "$(of line "$heaviest") $(of instruction "$heaviest")" "[$2] [$2]"
	expect_contains "$("$RUST_PERF" annotate "$1")" "2 functions match, the heaviest first. --short adds up"
}

@test "annotate shows each instance of a generic function of Rust or C++, and --short adds them up" {
	cat >app.rs <<-'END'
		#[inline(never)]
		fn spin<T: Copy>(value: T) {
		    (0..100_000_000).for_each(|_| { std::hint::black_box(value); });
		}
		fn main() { spin(1u8); spin(1u64); }
	END
	rustc -O -g -C symbol-mangling-version=v0 app.rs
	expect_instances app::spin 3
	cat >app.cpp <<-'END'
		template <typename T> static inline __attribute__((always_inline)) void spin()
		{
			for (volatile T i = 0; i < 30000000; i = i + 1) {}
		}
		int main() { spin<int>(); spin<long>(); }
	END
	for compiler in g++ clang++; do
		$compiler -O2 -g -o app app.cpp
		expect_instances spin 3
	done
}

@test "annotate leaves the light stretches of a long function out, and counts them" {
	{
		printf 'int main(void)\n{\n'
		for line in $(seq 3 900); do
			echo "for (volatile int i = 0; i < $((line == 500 ? 100000000 : line % 10 ? 0 : 1000000)); i++) {}"
		done
		echo '}'
	} >long.c
	gcc -g -o long long.c
	"$RUST_PERF" sample --hz 10000 ./long >log 2>&1
	"$RUST_PERF" annotate main >text
	sed -n 3p text | grep -q '^  lines: long.c:500 '
	grep -qE '^[0-9]+ lighter lines are left out' text
	[ "$(wc -l <text)" -lt 450 ]
	[ "$("$RUST_PERF" annotate main --format json | wc -l)" -gt 80 ]
}

@test "pprof tells the threads of recorded calls apart" {
	"$RUST_PERF" record "$CALLS" threads 3
	"$RUST_PERF" dump --pprof -o calls.gz
	"$RUST_PERF" replay | sed -n 's/^[^[]*\[ *\([0-9]*\)\].* \([a-z_]*\)()\( {\|;\)$/\1/p' | uniq -c | awk '{ calls[$2] += $1 } END { for (tid in calls) print tid, calls[tid] }' | sort >ours
	[ "$(wc -l <ours)" -gt 2 ]
	read -r tid count < <(tail -n 1 ours)
	pprof -top -nodefraction 0 -sample_index calls -tagfocus "tid=$tid" calls.gz | grep -q "accounting for $count,"
	expect_contains "$(pprof -tags calls.gz)" calls_pg
}

@test "a stored recording keeps its lines" {
	"$RUST_PERF" dump --pprof -o lines.gz "$ROOT/tests/samples/lines-2.data"
	expect_equal "$(pprof -top -lines -unit ns lines.gz | awk '/\.c:/ { print $1, $4, $6, $7 }')" "$(cat "$ROOT/tests/samples/lines-2.txt")"
}
