#!/usr/bin/env bats
# probe.h under each compiler, optimisation level and linker.

load ../helpers

SOURCES=$ROOT/tests/targets
STRICT=(-Wall -Wextra -Wpedantic -Wshadow -Werror -I"$ROOT/include")
COLLECT=(-ffunction-sections -fdata-sections "-Wl,--gc-sections")
# lld cannot read gcc's LTO objects.
GCC_BUILDS=("-O0 -fuse-ld=lld" "-O1 -fuse-ld=gold -no-pie" "-O2 -flto -fuse-ld=mold" "-O2 -masm=intel" "-O3 -flto -fuse-ld=bfd")
CLANG_BUILDS=("-O0 -fuse-ld=mold" "-O1 -fuse-ld=bfd -no-pie" "-O2 -flto -fuse-ld=gold" "-O2 -masm=intel" "-O3 -flto=thin -fuse-ld=lld")

# The kernel engine also proves the file offsets of sites and semaphores.
engines() {
	echo inproc
	[ "$(id -u)" != 0 ] || echo kernel
}

check_c() {
	local compiler=$1 flags
	shift
	for build in "$@"; do
		read -ra flags <<<"$build"
		echo "$compiler $build"
		"$compiler" -std=c11 "${STRICT[@]}" "${COLLECT[@]}" "${flags[@]}" -o types "$SOURCES/arg_types.c"
		"$compiler" -std=c11 -fexceptions "${STRICT[@]}" "${COLLECT[@]}" "${flags[@]}" -o scopes "$SOURCES/scopes.c"
		readelf -S types | grep -q .stapsdt.base
		for ENGINE in $(engines); do
			trace -b twelve,lazy,floats --by arg0 -- ./types
			expect_counts "types:twelve[-8]=1 types:lazy[1]=1 types:floats[1.5]=1"
		done
		ENGINE=inproc trace -b labelled,loops,unwinds --by label -- ./scopes
		expect_counts "scopes:labelled[blue]=6 scopes:labelled[red]=3 scopes:loops=7 scopes:unwinds=1"
	done
}

check_cxx() {
	local compiler=$1 flags
	shift
	for build in "$@"; do
		read -ra flags <<<"$build"
		echo "$compiler $build"
		cp "$SOURCES"/templates.* .
		echo $'#define SECOND_COPY\n#include "templates.cpp"' >second.cpp
		"$compiler" -std=c++17 "${STRICT[@]}" -Wold-style-cast "${COLLECT[@]}" "${flags[@]}" \
			-o templates templates.cpp second.cpp
		for ENGINE in $(engines); do
			trace -b 'cxx:*' -- ./templates
			expect_counts "cxx:inlined=2 cxx:templated=4"
		done
	done
	"$compiler" -std=c++17 -x c++ -O2 "${STRICT[@]}" -o scopes "$SOURCES/scopes.c"
	ENGINE=inproc trace -b throws,labelled --by label -- ./scopes
	expect_counts "scopes:throws=9 scopes:labelled[blue]=6 scopes:labelled[red]=3"
	"$compiler" -std=c++17 -x c++ -O0 "${STRICT[@]}" -o types "$SOURCES/arg_types.c"
	ENGINE=inproc trace -b twelve --by arg10 -- ./types
	expect_counts "types:twelve[-3]=1"
}

# bats test_tags=tools
@test "C works with gcc at every level and with every linker" {
	check_c gcc "${GCC_BUILDS[@]}"
}

# bats test_tags=tools
@test "C works with clang at every level and with every linker" {
	check_c clang "${CLANG_BUILDS[@]}"
}

@test "C++ inline functions and templates work across translation units with g++" {
	check_cxx g++ "${GCC_BUILDS[@]}"
}

# bats test_tags=tools
@test "C++ inline functions and templates work across translation units with clang++" {
	check_cxx clang++ "${CLANG_BUILDS[@]}"
}

# bats test_tags=tools,x86
@test "-masm=intel gives the same notes" {
	for compiler in gcc clang; do
		for syntax in att intel; do
			"$compiler" -O2 -masm=$syntax "${STRICT[@]}" -o $syntax "$SOURCES/arg_types.c"
			readelf -n $syntax | grep Arguments >$syntax.txt
		done
		diff att.txt intel.txt
	done
}

# bats test_tags=tools
@test "a shared library works with every linker, and exports nothing of ours" {
	cp "$TARGETS/library_user" .
	for linker in bfd gold lld mold; do
		gcc -O2 -shared -fPIC "${STRICT[@]}" "${COLLECT[@]}" -fuse-ld=$linker -o libtarget.so "$SOURCES/library.c"
		expect_equal "$(nm -D libtarget.so | grep -c -e probe -e stapsdt)" 0
		for ENGINE in $(engines); do
			trace -b call -- ./library_user 4
			expect_totals count=5
		done
	done
}

# bats test_tags=tools
@test "it can share a file with sys/sdt.h" {
	printf '#include <sys/sdt.h>\n#include <probe.h>\nint main(void) { STAP_PROBE(a, x); PROBE(b, y); }' >both.c
	gcc -I"$ROOT/include" -o both both.c
	expect_equal "$("$RUST_PERF" list both | xargs)" "both a:x both b:y"
}

# bats test_tags=tools
@test "-DPROBE_DISABLE leaves no code and no notes" {
	cat >with.c <<-'END'
		#include <probe.h>
		int f(int x) { PROBE(a, b, x); PROBE_LAZY(a, c, f(1)); PROBE_SCOPE_LABEL(a, d, "e", x); return x; }
	END
	echo 'int f(int x) { return x; }' >without.c
	for compiler in gcc clang; do
		"$compiler" -O1 -DPROBE_DISABLE "${STRICT[@]}" -c with.c without.c
		expect_equal "$(objdump -d with.o | tail -n +4)" "$(objdump -d without.o | tail -n +4)"
		expect_equal "$(readelf -SW with.o | grep -c -e stapsdt -e rust_perf -e probes)" 0
	done
}

# bats test_tags=tools
@test "arm64 gets the same probes, and other machines none" {
	for compiler in aarch64-linux-gnu-gcc "clang --target=aarch64-linux-gnu"; do
		read -ra command <<<"$compiler"
		"${command[@]}" -std=c11 -O2 -static "${STRICT[@]}" -o types "$SOURCES/arg_types.c"
		"${command[@]}" -std=c11 -O2 -static "${STRICT[@]}" -o scopes "$SOURCES/scopes.c"
		expect_equal "$(qemu-aarch64 ./types) $(qemu-aarch64 ./scopes)" "evaluated 0 labels made: 0"
		expect_equal "$("$RUST_PERF" list --format json types twelve | jq -r '.sites[0].args |
			map(sub("@x[0-9]+$"; "")) | join(" ")')" "-1 1 -2 2 -4 4 -8 8 1 4 $(
			[[ $compiler == clang* ]] && echo -4 || echo -8) 8"
		expect_contains "$("$RUST_PERF" list --spans scopes)" scopes:returns
	done
	clang --target=riscv64-linux-gnu -std=c11 "${STRICT[@]}" -c -o other.o "$SOURCES/names.c"
	expect_equal "$(readelf -SW other.o | grep -c stapsdt)" 0
}

# bats test_tags=tools
@test "a thirteenth argument is a compile error that says so" {
	echo '#include <probe.h>
		void f(void) { PROBE(a, b, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13); }' >many.c
	run ! gcc -I"$ROOT/include" -c many.c
	expect_contains "$output" a_probe_takes_at_most_12_arguments
}
