#!/usr/bin/env bats
# Each function has one name, and no other has it, however the program was built.

load ../helpers

# sampled REGEX PROGRAM [OPTIONS]: the sampled functions that match, sorted, with bars between them.
sampled() {
	"$RUST_PERF" sample --hz 4000 "${@:3}" "$2" >summary 2>warnings || return
	"$RUST_PERF" report --format json | jq -r .name | grep -E "$1" | LC_ALL=C sort | paste -sd '|'
}

counts() {
	totals 'map("\(.span[3:])=\(.count)") | sort | join("|")'
}

spinner() {
	echo "static volatile long sink;
		static inline __attribute__((always_inline)) void inner(void) { for (long i = 0; i < 30000000; i++) sink += i; }
		__attribute__((noinline)) static void outer(void) { inner(); }
		int main(void) { outer(); return 0; }" >spin.c
}

@test "inlined C++ functions of one name each get a row, with any debug information" {
	local source=$ROOT/tests/targets/namesakes.cpp flags
	g++ -O2 -g -o full "$source"
	expect_equal "$(sampled 'run$|scale|lambda' ./full | sed 's/[0-9][0-9:]*/N/g')" \
		"(anonymous namespace)::Reader::run|(anonymous namespace)::Writer::run|main::{lambda at N}::operator()|main::{lambda at N}::operator()|scale@namesakes.cpp:N|scale@namesakes.cpp:N"
	clang++ -O2 -g -o full "$source"
	expect_equal "$(sampled scale ./full)" "scale(double)|scale(long)"
	for flags in "g++ -g1" "clang++ -gline-tables-only"; do
		$flags -O2 -o lines "$source"
		expect_equal "$(sampled '^(run|scale|operator\(\))($|@)' ./lines | sed 's/@namesakes.cpp:[0-9]*//g')" "operator()|operator()|run|run|scale|scale"
	done
}

@test "with only line tables, Rust's methods and closures each get a row, and a copy has its symbol's name" {
	cat >app.rs <<-'END'
		use std::hint::black_box;
		macro_rules! note { ($value:expr) => { black_box($value) }; }
		struct Reader;
		struct Writer;
		struct Both;
		impl Reader {
		    #[inline(always)]
		    fn run(&self) { note!(0); for i in 0..30_000_000u64 { black_box(i); } }
		}
		impl Writer {
		    #[inline(always)]
		    fn run(&self) { note!(0); for i in 0..30_000_000u64 { black_box(i + 1); } }
		}
		impl Both {
		    #[inline(always)]
		    fn run(&self, rounds: u64) { for i in 0..rounds { black_box(i + 2); } }
		}
		fn first() { (|| for i in 0..30_000_000u64 { black_box(i + 3); })() }
		fn second() { (|| for i in 0..30_000_000u64 { black_box(i + 4); })() }
		fn main() {
		    Reader.run();
		    Writer.run();
		    Both.run(30_000_000);
		    black_box(Both::run as fn(&Both, u64))(&Both, 1);
		    first();
		    second();
		}
	END
	rustc -O -C debuginfo=line-tables-only app.rs
	expect_equal "$(sampled '^app::.*(run|closure)' ./app)" \
		"app::Both::run|app::run@app.rs:12|app::run@app.rs:8|app::{closure#0}@app.rs:18|app::{closure#0}@app.rs:19"
	run -0 trace -f app::Both::run -- ./app
	expect_contains "$output" "app::Both::run was also inlined in places"
	expect_error 1 "was inlined everywhere" -f app::Reader::run -- ./app
}

@test "with only line tables, a library's function that is inlined in another unit is warned of" {
	mkdir -p cargo/registry/src
	printf 'volatile int v;\nvoid bump(int n)\n{\nv++;\nif (n) v--;\n}\n' >cargo/registry/src/library.c
	echo 'void bump(int); void (*volatile by_pointer)(int) = bump; int main(void) { bump(0); by_pointer(1); }' >main.c
	clang -O2 -flto -gline-tables-only -fuse-ld=lld -o joined "$PWD/cargo/registry/src/library.c" main.c
	run -0 trace -f bump -- ./joined
	expect_contains "$output" "bump was also inlined in places"
}

@test "static functions of one name each get a span and a row, and gcc's copies of one do not" {
	local debug
	echo 'static volatile int v; __attribute__((noinline)) static void step(int n) { while (n--) v += n; }
		void left(void) { step(3); step(3); }' >left.c
	echo 'static volatile int v; __attribute__((noipa)) static void step(void) { v--; }
		void left(void); int main(void) { left(); step(); }' >right.c
	for debug in -g0 -g; do
		gcc -O3 $debug -o twins left.c right.c
		nm twins | grep -q step.constprop
		trace -f step -- ./twins
		expect_equal "$(counts)" "step@left.c=2|step@right.c=1"
		trace -f step@right.c -- ./twins
		expect_equal "$(counts)" "step@right.c=1"
		"$RUST_PERF" record ./twins
		expect_equal "$("$RUST_PERF" report -F step --format json | jq -r '"\(.name)=\(.calls)"' | sort | paste -sd '|')" "step@left.c=2|step@right.c=1"
	done
}

@test "static operators and lambdas of two files each get a span" {
	local side compiler
	for side in left right; do
		echo "struct P { int x; }; static volatile int v; static auto f = [] { v = 1; };
			static bool operator<(P a, P b) { return a.x < b.x; }
			namespace n { static bool operator>(P a, P b) { return a.x > b.x; } }
			void $side() { f(); v = P{1} < P{2}; v = n::operator>(P{1}, P{2}); }" >$side.cpp
	done
	echo 'void left(), right(); int main() { left(); right(); right(); }' >main.cpp
	for compiler in g++ "clang++ -g"; do
		$compiler -o twins left.cpp right.cpp main.cpp
		trace -f '*operator*' -- ./twins
		expect_equal "$(counts | tr '|' '\n' | sed 's/.*operator//' | LC_ALL=C sort | paste -sd '|')" \
			"()@left.cpp=1|()@right.cpp=2|<@left.cpp=1|<@right.cpp=2|>@left.cpp=1|>@right.cpp=2"
	done
}

@test "a template with thousands of instances is one span, and is found soon" {
	awk 'BEGIN {
		for (i = 0; i < 8000; i++) {
			name = "_ZN3BoxILi" i "EE3getEv"
			print ".type " name ", @function; " name ": ret; .size " name ", . - " name
		}
	}' >boxes.s
	echo 'int main(void) { return 0; }' >main.c
	gcc -Wl,-z,noexecstack -o boxes main.c boxes.s
	run -0 prlimit --cpu=3 "$RUST_PERF" list --functions boxes Box::get
	expect_equal "$output" "boxes Box::get"
}

@test "a method whose code lies in its type, as before Rust 1.71, has its inlined calls" {
	spinner
	clang -O2 -g -S -emit-llvm -o - spin.c |
		sed -E 's/DW_LANG_C[0-9]+/DW_LANG_Rust/; s/(name: "outer", scope: )![0-9]+/\1!9999/' >spin.ll
	echo '!9999 = !DICompositeType(tag: DW_TAG_structure_type, name: "Reader", elements: !{})' >>spin.ll
	clang -o spin spin.ll
	expect_equal "$(sampled '^(inner|outer)$' ./spin)" "inner|outer"
}

@test "debug entries whose siblings are their own children are read once" {
	# A unit, and in it sixty nested namespaces that never end.
	cat >entries.s <<-'END'
		.section .debug_abbrev; .byte 1, 0x11, 1, 0, 0,  2, 0x39, 1, 1, 0x13, 0, 0,  0
		.section .debug_info; 0: .long 1f - . - 4; .short 4; .long 0; .byte 8, 1
		.rept 60; .byte 2; .long . + 4 - 0b; .endr; 1:
	END
	echo 'int main(void) { return 0; }' >main.c
	gcc -Wl,-z,noexecstack -o nested main.c entries.s
	RUN_AS=(prlimit --cpu=3)
	expect_error 1 "no function" -f absent -- ./nested
}

@test "functions of one name in a program and in its library each get a row of samples" {
	spinner
	gcc -O2 -shared -fPIC -Dmain=entry -o libspin.so spin.c
	sed -i 's/int main(void) { outer();/int entry(void); & entry();/' spin.c
	gcc -O2 -o spin spin.c ./libspin.so
	expect_equal "$(sampled ^outer ./spin)" "outer|outer@libspin.so"
}

@test "functions of one name in two programs each get a row of recorded calls" {
	echo '#include <unistd.h>
		__attribute__((noipa)) void step(int n) { static volatile int sum; sum += n; }
		int main(int argc, char **argv) { for (int i = 0; i < TIMES; i++) step(i); return argc > 1 && execv(argv[1], argv + 1); }' >step.c
	gcc -O2 -DTIMES=3 -o first step.c
	gcc -O2 -DTIMES=5 -o second step.c
	"$RUST_PERF" record ./first ./second ./first
	expect_equal "$("$RUST_PERF" report --format json | jq -r 'select(.name | test("^step")) | "\(.name)=\(.calls)"' | sort | xargs)" "step=6 step@second=5"
}

@test "a header's function has one name, by whichever path its units include it" {
	mkdir -p sub include
	echo 'static volatile int v; __attribute__((noipa)) static void step(void) { v++; }' >include/step.h
	printf '#include "../include/step.h"\nvoid left(void) { step(); }\n' >sub/left.c
	printf '#include "include/step.h"\nvoid left(void); int main(void) { left(); step(); }\n' >right.c
	(cd sub && gcc -O2 -g -c left.c)
	gcc -O2 -g -o both right.c sub/left.o
	trace -f step -- ./both
	expect_equal "$(counts)" step=2
}

@test "two versions of a crate each have their own rows" {
	local version
	for version in 1 2; do
		mkdir -p dep-$version/src
		echo "#[inline(never)] pub fn work() { std::hint::black_box($version); }
			#[inline(always)] pub fn spin() { for i in 0..30_000_000u64 { std::hint::black_box(i + $version); } }" >dep-$version/src/lib.rs
		rustc -O -C debuginfo=1 --crate-type rlib --crate-name dep -C metadata=$version -o libdep$version.rlib "$PWD/dep-$version/src/lib.rs"
	done
	echo 'fn main() { old::work(); new::work(); new::work(); old::spin(); new::spin(); }' >app.rs
	rustc -O -C debuginfo=1 --edition 2021 --extern old=libdep1.rlib --extern new=libdep2.rlib app.rs
	trace -f dep::work -- ./app
	expect_equal "$(counts)" "dep::work@dep-1=1|dep::work@dep-2=2"
	expect_equal "$(sampled ^dep::spin ./app)" "dep::spin@dep-1|dep::spin@dep-2"
}

@test "Rust functions of one path each have their own rows: in a library and its binary, and in two blocks" {
	local build inlining mangling debug
	echo '#[inline(HOW)] pub fn run() { for i in 0..10_000_000u64 { std::hint::black_box(i); } }
		#[inline(never)] pub fn each<T: Default>() { std::hint::black_box(T::default()); }' >lib.in
	echo '#[inline(HOW)] fn run() { for i in 1..10_000_000u64 { std::hint::black_box(i); } app::run(); app::run() }
		fn main() {
			{ #[inline(HOW)] fn inner() { for i in 2..10_000_000u64 { std::hint::black_box(i); } } inner(); }
			{ #[inline(HOW)] fn inner() { for i in 3..10_000_000u64 { std::hint::black_box(i); } } inner(); inner(); }
			run(); app::each::<u8>(); app::each::<u32>();
		}' >main.in
	for build in "never legacy 1" "never v0 1" "always legacy 1" "never v0 0"; do
		read -r inlining mangling debug <<<"$build"
		sed "s/HOW/$inlining/" lib.in >lib.rs
		sed "s/HOW/$inlining/" main.in >main.rs
		rustc=(env RUSTC_BOOTSTRAP=1 rustc -O --edition 2021 --crate-name app -Z unstable-options
			-C symbol-mangling-version="$mangling" -C debuginfo="$debug")
		"${rustc[@]}" --crate-type rlib -C metadata=lib lib.rs
		"${rustc[@]}" --extern app=libapp.rlib main.rs
		names="app::main::inner@main.rs:3|app::main::inner@main.rs:4|app::run@lib.rs|app::run@main.rs"
		if [ "$inlining" = never ]; then
			trace -f app::run -f app::main::inner -f app::each -- ./app
			expect_equal "$(totals 'map("\(.span[3:] | sub("@.*"; "@"))=\(.count)") | sort | join(" ")')" \
				"app::each=2 app::main::inner@=1 app::main::inner@=2 app::run@=1 app::run@=2"
			[ "$debug" != 0 ] || names=$(totals 'map(.span[3:] | select(test("@"))) | sort | join("|")')
		fi
		expect_equal "$build $(sampled '^app::(run|main::inner)' ./app)" "$build $names"
	done
}

@test "instances of one function are one span, though their crates differ in debug information" {
	echo '#[inline(never)] pub fn each<T: Default>() { std::hint::black_box(T::default());
		} #[inline(never)] pub fn own() { each::<u8>() }' >dep.rs
	echo 'fn main() { dep::own(); dep::each::<u32>() }' >app.rs
	rustc -O -C debuginfo=1 --crate-type rlib dep.rs
	rustc -O -C debuginfo=line-tables-only --edition 2021 --extern dep=libdep.rlib app.rs
	trace -f dep::each -- ./app
	expect_equal "$(counts)" "dep::each=2"
}

@test "a glob takes the same Rust functions under both manglings, and each view spells them alike" {
	local mangling wanted
	cat >app.rs <<-'END'
		use std::{fmt, hint::black_box};
		mod db { pub struct Row(pub u64); }
		mod far { impl crate::db::Row { #[inline(never)] pub fn key(&self) -> u64 { std::hint::black_box(self.0) } } }
		trait Job { #[inline(never)] fn rest(&self) { black_box(1); } fn go(&self); }
		impl Job for u32 { #[inline(never)] fn go(&self) { black_box(2); } }
		impl fmt::Debug for db::Row { #[inline(never)] fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result { f.write_str("debug") } }
		impl fmt::Display for db::Row { #[inline(never)] fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result { f.write_str("shown") } }
		impl From<u8> for db::Row { #[inline(never)] fn from(n: u8) -> Self { Self(black_box(n).into()) } }
		impl From<u16> for db::Row { #[inline(never)] fn from(n: u16) -> Self { Self(black_box(n).into()) } }
		#[inline(never)] fn each<T>(value: T) { black_box(&value); }
		fn main() {
		    let row = db::Row::from(black_box(1u8));
		    println!("{row} {row} {row:?} {}", row.key());
		    3.go();
		    3u32.rest();
		    each(db::Row::from(black_box(2u16)));
		    each(4u8);
		}
	END
	wanted="<u32 as app::Job>::go=1|app::<impl core::convert::From<u16> for app::db::Row>::from=1"
	wanted+="|app::<impl core::convert::From<u8> for app::db::Row>::from=1|app::<impl core::fmt::Debug for app::db::Row>::fmt=1"
	wanted+="|app::<impl core::fmt::Display for app::db::Row>::fmt=2|app::Job::rest=1|app::each=2|app::far::<impl app::db::Row>::key=1|app::main=1"
	for mangling in "" -Csymbol-mangling-version=v0; do
		rustc -O $mangling app.rs
		trace -f 'app::*' -- ./app
		expect_equal "$(counts)" "$wanted"
		expect_equal "$("$RUST_PERF" list --functions app 'app::*' | cut -d ' ' -f 2- | LC_ALL=C sort)" "$(tr '|' '\n' <<<"$wanted" | sed 's/=.$//' | LC_ALL=C sort)"
		trace -f '*Row*' -f app::db::Row::key -- ./app
		expect_equal "$(totals 'map(.count) | add')" 6
		"$RUST_PERF" record ./app
		"$RUST_PERF" report --format json | jq -r '"\(.name)=\(.calls)"' >recorded
		expect_equal "$(tr '|' '\n' <<<"$wanted" | grep -v -e each -e rest | grep -vxFf recorded)" ""
	done
}

@test "inlined calls are frames, and are counted, wherever the debug information lies" {
	local program
	spinner
	gcc -O2 -g -o whole spin.c
	objcopy --compress-debug-sections=zstd whole zstd
	objcopy --compress-debug-sections=zlib-gnu whole old_zlib
	echo 'int other(int n) { return n + 1; }' >other.c
	gcc -O2 -g -gsplit-dwarf -o loose other.c spin.c
	gcc -O2 -gdwarf-4 -gsplit-dwarf -o packed4 other.c spin.c && dwp -o packed4.dwp packed4-*.dwo && rm packed4-*.dwo
	clang -O2 -gdwarf-5 -gsplit-dwarf -c other.c spin.c && clang -o packed5 other.o spin.o
	llvm-dwp -o packed5.dwp other.dwo spin.dwo && rm other.dwo spin.dwo
	for program in zstd old_zlib loose packed4 packed5; do
		expect_equal "$program $(sampled '^(inner|outer)' ./$program)" "$program inner|outer"
		trace -f inner -- ./$program
		# clang's copy begins with its loop, and so cannot be counted.
		if [ $program = packed5 ]; then
			expect_gaps "- fn:inner"
		else
			expect_equal "$program $(totals 'map([.count, .inlined_calls])')" "$program [[1,1]]"
		fi
	done
	rm packed5.dwp
	expect_equal "$(sampled '^(inner|outer)' ./packed5)" outer
	expect_contains "$(cat warnings)" "the .dwp file or a .dwo file is missing"
	trace -f outer --slow 1ms -- ./packed5
	expect_equal "$(of slow 'map(.stack[0] | split(" ")[0])')" '["outer"]'
}

@test "debug files are found in a given directory and in debuginfod's cache, if they are of that build" {
	local id
	spinner
	mkdir -p store/deep elsewhere
	gcc -O2 -g -gsplit-dwarf -o spin spin.c
	objcopy --only-keep-debug spin store/deep/any-name
	mv ./*.dwo store
	strip spin
	gcc -O1 -g -o elsewhere/spin spin.c
	expect_equal "$(sampled '^(inner|outer)' ./spin --debug-dir elsewhere)" ""
	expect_equal "$(sampled '^(inner|outer)' ./spin --debug-dir elsewhere --debug-dir store)" "inner|outer"
	trace -f outer --debug-dir store -- ./spin
	expect_totals count=1
	id=$(readelf -n spin | awk '/Build ID/ { print $3 }')
	install -D store/deep/any-name ".cache/debuginfod_client/$id/debuginfo"
	HOME=$PWD XDG_CACHE_HOME=$PWD/.cache trace -f outer -- ./spin
	expect_totals count=1
	DEBUGINFOD_CACHE_PATH='' XDG_CACHE_HOME='' HOME=$PWD trace -f outer -- ./spin
	expect_totals count=1
	expect_error 1 "no function matches" -f outer -- ./spin
	needs_root
	echo "someone:x:4242:4242::$PWD:/bin/sh" >passwd
	SUDO_UID=4242 SUDO_GID=4242 unshare -m sh -c 'mount --bind passwd /etc/passwd && "$0" list --functions ./spin' "$RUST_PERF" | grep -w outer
}

@test "a stub is named after its function with each linker, and an alias as programs call it" {
	local flags
	echo 'int next(int n) { return n + 1; }' | gcc -O2 -shared -fPIC -xc -o libnext.so -
	echo '#include <signal.h>
		#include <stdlib.h>
		#include <unistd.h>
		int next(int);
		/* If the linker keeps these relocations, some have the offsets that slots have. */
		__asm__(".pushsection .filler; .rept 4096; .quad main; .endr; .popsection");
		int main(void)
		{
			for (int n = 0; n < 100000000; n = next(n));
			for (int i = 0; i < 1000000; i++) free(malloc(3000));
			for (int i = 0; i < 50000; i++) lseek(-1, 0, SEEK_SET), raise(0);
		}' >caller.c
	# Or else a sample might fall in the code for lazy binding, which has no name.
	export LD_BIND_NOW=1
	for flags in -Wl,--emit-relocs -fuse-ld=lld -fuse-ld=mold "-fcf-protection -Wl,-z,ibtplt"; do
		# shellcheck disable=SC2086
		gcc -O2 -fno-builtin $flags -o caller caller.c ./libnext.so
		expect_equal "$flags $(sampled '^(next.*|c?free|l*seek(64)?|raise|gsignal)$' ./caller)" "$flags free|lseek|next|next@plt|raise"
		expect_equal "$("$RUST_PERF" dump --flame-graph | grep -E ';main;(_init|_fini|caller)')" ""
	done
}

@test "a symbol with no size names its own code, and not what follows" {
	local tables
	printf '%s\n' '__asm__(".text\n.globl bare\n.type bare, @function\nbare: 1: dec %rdi\njnz 1b\nret");
		static volatile long sink;
		__attribute__((noipa)) static void hidden(void) { for (long i = 0; i < 50000000; i++) sink += i; }
		void bare(long);
		int entry(void) { hidden(); bare(50000000); return 0; }' >hidden.c
	for tables in -fasynchronous-unwind-tables -fno-asynchronous-unwind-tables; do
		# With no start-up code and no stubs, in which a sample might fall.
		gcc -O2 -s -shared -fPIC -nostartfiles -Wl,-Bsymbolic -fno-toplevel-reorder $tables -o libhidden.so hidden.c
		echo 'int entry(void); int main(void) { return entry(); }' | gcc -xc -o user - -xnone ./libhidden.so
		expect_equal "$(sampled '^(bare|libhidden)' ./user | sed 's/+0x[0-9a-f]*//')" "bare|libhidden.so"
	done
}

@test "functions that the vDSO serves, and Go's, are refused with the cause by each engine" {
	local engine
	needs_root
	echo '#include <time.h>
		int main(void) { return time(0) < 0; }' | gcc -xc -o clock -
	echo 'package main
		//go:noinline
		func work() { println() }
		func main() { work() }' | tr -d '\t' >main.go
	GOCACHE=$BUILD/go-cache go build -o gopher main.go
	for engine in inproc kernel; do
		ENGINE=$engine run -1 trace -f time -- ./clock
		expect_contains "$output" 'cannot time "time" safely: its calls go straight to the kernel'
		ENGINE=$engine run -1 trace -f main.work -- ./gopher
		expect_contains "$output" 'cannot time "main.work" safely: it is Go code'
	done
}
