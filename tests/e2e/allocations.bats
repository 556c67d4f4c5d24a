#!/usr/bin/env bats
# --allocations.

load ../daemon_helpers

ALLOCATING=$TARGETS/allocating
# For 20 calls of each span.
EXACT='a:alike=80/5120 a:kinds=180/38000 a:none=0/0 a:outer=280/43260'

allocations() {
	totals 'map(select(.count > 0) | "\(.span)=\(.allocations)/\(.allocated_bytes)") | sort | join(" ")'
}

build_with() {
	gcc -O2 -D_GNU_SOURCE -I"$ROOT/include" -pthread -o program "$ROOT/tests/targets/allocating.c" "$@"
}

@test "each allocation counts once, in every span around it, launched and attached" {
	expect_unharmed trace -b '*' --allocations -- "$ALLOCATING" 10
	expect_equal "$(allocations)" "$EXACT"
	expect_gaps ""
	RUST_PERF=$ROOT/tests/attached trace -b '*' --allocations -- "$ALLOCATING" 10
	expect_equal "$(allocations)" "$EXACT"
	trace -f every_kind --allocations --slow 1s -- sh -c '"$0" 10' "$ALLOCATING"
	expect_equal "$(allocations)" fn:every_kind=180/38000
	trace -b kinds -- "$ALLOCATING" 10
	expect_equal "$(allocations)" a:kinds=null/null
}

# bats test_tags=tools
@test "jemalloc and mimalloc give the same counts, as libraries and linked in" {
	for allocator in -ljemalloc -lmimalloc "-l:libjemalloc.a -lm"; do
		# shellcheck disable=SC2086
		build_with $allocator
		expect_unharmed trace -b '*' --allocations -- ./program 10
		expect_equal "$(allocations)" "$EXACT"
	done
}

build_newing() {
	g++ -std=c++17 -w -O2 -I"$ROOT/include" "$ROOT/tests/targets/newing.cpp" "$@"
}

# bats test_tags=tools
@test "each form of operator new counts once, whichever library serves it" {
	build_newing -c
	for library in -lstdc++ -static-libstdc++ -l:libtcmalloc_minimal.so.4 -l:libtbbmalloc_proxy.so.2 -ljemalloc -lmimalloc; do
		g++ -o program newing.o $library
		expect_unharmed trace -b forms --allocations -- ./program
		expect_equal "$library $(allocations)" "$library a:forms=100/10000"
		expect_gaps ""
	done
	g++ -o program newing.o
	trace -b forms --allocations -- sh -c 'LD_PRELOAD="$LD_PRELOAD libtbbmalloc_proxy.so.2" exec ./program'
	expect_equal "$(allocations)" a:forms=100/10000
	g++ -o program newing.o -l:libtcmalloc_minimal.so.4
	RUST_PERF=$ROOT/tests/attached trace -b forms --allocations -- ./program
	expect_equal "$(allocations)" a:forms=100/10000
}

# bats test_tags=tools
@test "a program's own operator new counts, and is unknown in every output where it was inlined" {
	build_newing -o program -DOWN_NEW=noinline
	expect_unharmed trace -b forms --allocations -- ./program
	expect_equal "$(allocations)" a:forms=100/10000
	build_newing -o program -DOWN_NEW=always_inline
	trace -b forms --allocations -- ./program
	expect_equal "$(allocations)" a:forms=null/null
	expect_contains "$(of gap '.[0].reason')" "operator new was inlined"
	for format in text csv json; do
		"$RUST_PERF" -b forms --allocations --format $format -o "out.$format" -- ./program
		[[ $("$RUST_PERF" cmp "out.$format" "out.$format") != *allocations/call* ]]
	done
	grep -qx 'allocations: unknown' out.text
	expect_equal "$(sed 's/"[^"]*"//g' out.csv | awk -F , 'NR == 1 { for (i = 1; i <= NF; i++) at[$i] = i } END { print $at["count"] "(" $at["allocations"] ")" }')" "10()"
	expect_contains "$("$RUST_PERF" html out.json)" '"allocations":null'
}

# bats test_tags=tools
@test "an allocator that cannot be seen is a gap, and no zero" {
	build_with -s -Wl,--exclude-libs,ALL -l:libjemalloc.a -lm
	trace -b kinds --allocations -- ./program 10
	expect_equal "$(allocations)" a:kinds=null/null
	expect_gaps "program -"
	expect_contains "$("$RUST_PERF" -b kinds --allocations -- ./program 10)" "allocations: unknown"
}

@test "a call that changes threads has its allocations left out, as a gap" {
	trace -b moved --key arg0 --allocations -- "$TARGETS/slow" moved
	expect_contains "$(of gap '.[0].reason')" "the allocations of 1 call are left out"
	expect_error 2 "needs the in-process engine" -b kinds --allocations --engine kernel -- "$ALLOCATING"
}

@test "they are in text, summaries, CSV and pages, and cmp gates on them in each saved form" {
	for format in text csv json; do
		"$RUST_PERF" -f every_kind --allocations --format $format -o "old.$format" -- "$ALLOCATING" 1
		sed -E 's/(of |,|:)3800( bytes|,)/\14800\2/' "old.$format" >"new.$format"
		run "$RUST_PERF" cmp --fail-above 5% "old.$format" "new.$format"
		expect_equal "$status" 3
		expect_contains "$(tr -s ' ' <<<"$output")" "1900.00 2400.00 +500.00 +26.3% fn:every_kind bytes/call (REGRESSION)"
	done
	grep -qx 'allocations: 18 of 3800 bytes; a call makes 9.00 of 1900.0 bytes' old.text
	expect_equal "$(tr -d '\r' <old.csv | sed 's/"[^"]*"//g' | awk -F , 'NR == 1 { for (at = 1; at < NF && $at != "allocations"; at++); } { print $at "," $(at + 1) }' | xargs)" "allocations,allocated_bytes 18,3800"
	expect_contains "$("$RUST_PERF" html old.json)" '"allocations":18,"allocated_bytes":3800'
	"$RUST_PERF" -b kinds --allocations --summary -- "$ALLOCATING" 1 | grep -qE ' 18 +3,800  a:kinds$'
}

# bats test_tags=tools
@test "they are metrics" {
	serve log -b kinds --allocations -- sh -c '"$0" 10; while [ ! -e finished ]; do sleep 0.05; done' "$ALLOCATING"
	eventually metric_is rust_perf_span_allocations_total 180
	metric_is rust_perf_span_allocated_bytes_total 38000
	touch finished
	wait "$DAEMON"
}
