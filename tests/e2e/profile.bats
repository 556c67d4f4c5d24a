#!/usr/bin/env bats
# Profiles under valgrind.

load ../helpers

COSTS=$TARGETS/costs

# profile TOOL ARGUMENTS...: into out.json.
profile() {
	"$RUST_PERF" "$1" --format json -o out.json "${@:2}"
}

# cost NAME [EVENT [TYPE]]
cost() {
	jq -s --arg name "$1" --arg event "${2:-Ir}" --arg type "${3:-function}" \
		'map(select(.type == $type and (.name // "total") == $name).events[$event]) | add // 0' out.json
}

@test "callgrind's table has the layout of cargo-profiler, and leaves nothing behind" {
	mkdir tmp
	TMPDIR=tmp run -0 env PATH="$BUILD:$PATH" cargo-profiler profiler callgrind --bin "$COSTS" -n 1 -- 100000
	expect_equal "$(sed -E 's/[0-9]{1,3}(,[0-9]{3})+/N/; s/[0-9.]+%/P/; s/-{71}$/-/' <<<"$output")" \
		$'Profiling costs with callgrind...\n\nTotal Instructions...N\n\nN (P) costs.c:spin\n-'
	expect_equal "$(find . -mindepth 1)" ./tmp
}

@test "cachegrind's table has all nine columns, and sorts by any in any case" {
	run -0 "$RUST_PERF" cachegrind --bin "$COSTS" --keep -n 1 --sort DW -- 100000
	profile cachegrind --input cachegrind.out --sort d1mR
	expect_contains "${output//,/}" "Total Memory Accesses...$(($(cost total Ir totals) + $(cost total Dr totals) + $(cost total Dw totals)))"
	expect_contains "${output//,/}" "Total L1 D-Cache Misses...$(($(cost total D1mr totals) + $(cost total D1mw totals))) (0%)"
	expect_equal "${lines[6]}" " Ir  I1mr ILmr  Dr  D1mr DLmr  Dw  D1mw DLmw"
	[[ ${lines[7]} =~ ^([01]\.[0-9]{2}\ ){9}costs\.c:spin$ ]]
	expect_equal "$(cost spin Dw) $(jq -s '.[1:] | map(.events.D1mr) | . == (sort | reverse)' out.json)" "600000 true"
	expect_equal "$("$RUST_PERF" cachegrind --input cachegrind.out --format csv | head -n 1)" $'type,name,file,Ir,I1mr,ILmr,Dr,D1mr,DLmr,Dw,D1mw,DLmw\r'
}

@test "odd paths work, and arguments arrive exactly" {
	mkdir '1 c++ %p'
	cp "$COSTS" '1 c++ %p/2 x'
	TMPDIR='1 c++ %p' run -0 profile callgrind --bin '1 c++ %p/2 x' -- 1 "a  b" "" --keep
	expect_equal "$output" $'[a  b]\n[]\n[--keep]'
	cp "$COSTS" plain
	profile callgrind --bin plain
}

# bats test_tags=tools
@test "recursion counts once in inclusive costs, and callers add up" {
	profile callgrind --bin "$COSTS" --keep -- 10000
	spin=$(cost spin) own=$(cost recurse)
	profile callgrind --input callgrind.out --inclusive
	expect_equal "$(cost recurse)" $((own + spin * 4 / 6))
	profile callgrind --input callgrind.out --callers spin
	expect_equal "$(jq -sc 'map(select(.type == "caller") | [.name, .calls])' out.json)" '[["recurse",4],["marked",2]]'
	expect_equal "$(cost recurse Ir caller) $(cost marked Ir caller)" "$((spin * 4 / 6)) $((spin * 2 / 6))"
	expect_equal "$("$RUST_PERF" dump --flame-graph callgrind.out | sed -n 's/.*;main;marked;spin //p')" $((spin * 2 / 6))
	"$RUST_PERF" dump --svg callgrind.out | xmllint --noout -
}

@test "annotate shows source lines, whose costs add up to the function's" {
	cd "$ROOT"
	"$RUST_PERF" callgrind --bin "$COSTS" --annotate spin --sort dw -- 1000 >"$SCRATCH/text"
	cd "$SCRATCH"
	grep -qE '^ +6,000 +\. +[0-9]+ +sink\+\+; /\* the hot line' text
	profile callgrind --bin "$COSTS" --keep
	spin=$(cost spin)
	profile callgrind --input callgrind.out --annotate spin
	expect_equal "$(cost total Ir line)" "$spin"
}

@test "-b counts only inside a scope, and -f only inside a function" {
	profile cachegrind --bin "$COSTS" -b marked -- 10000
	expect_equal "$(cost spin Dw) $(cost recurse) $(cost malloc) $(cost site_trampoline)" "20000 0 0 0"
	[ $(($(cost total Ir totals) - $(cost spin))) -lt 40 ]
	profile cachegrind --bin "$COSTS" -f recurse -- 10000
	expect_equal "$(cost spin Dw) $(cost marked) $(cost main)" "40000 0 0"
	expect_error 1 'did you mean "marked"' callgrind --bin "$COSTS" -b market
	expect_error 1 'did you mean "recurse"' callgrind --bin "$COSTS" -f recurs
}

@test "children are included once, and shown for each process" {
	profile callgrind --bin "$COSTS" --keep --sort dw -- 10000 fork
	expect_equal "$(cost spin Dw) $(grep -c '"process"' out.json)" "70000 2"
	expect_equal "$("$RUST_PERF" callgrind --input callgrind.out --sort dw --format json)" "$(cat out.json)"
	profile cachegrind --bin /bin/sh -- -c '"$0" 100; "$0" 10; :' "$COSTS"
	expect_equal "$(cost spin Dw) $(grep -c '"process"' out.json)" "660 3"
}

@test "massif finds the peak, and dhat each site" {
	profile massif --bin "$COSTS"
	expect_equal "$(cost total PeakBytes totals) $(cost allocate_large PeakBytes)" "50000 50000"
	profile dhat --bin "$COSTS" --keep
	expect_equal "$(cost allocate_small Bytes) $(cost allocate_small Blocks) $(cost total Blocks totals)" "1000 10 11"
	expect_contains "$("$RUST_PERF" dhat --input dhat.out)" "50,000 (98.0%) in 1 blocks costs.c:allocate_large (line"
}

@test "dhat's copies and ad hoc events are not called allocations" {
	gcc -g -O0 -fno-builtin -xc -o copier - <<-'C'
		#include <string.h>
		#include <valgrind/dhat.h>
		char from[5000], to[5000];
		void copy(void) { memcpy(to, from, sizeof(to)); DHAT_AD_HOC_EVENT(7); }
		int main(void) { for (int i = 0; i < 3; i++) copy(); }
	C
	for mode in heap copy ad-hoc; do
		valgrind -q --tool=dhat --mode=$mode --dhat-out-file=$mode.out ./copier
		expect_equal "$("$RUST_PERF" dhat --input $mode.out --format json | jq -rs '.[0].mode')" $mode
	done
	"$RUST_PERF" dhat --input copy.out >copy.txt
	expect_equal "$(sed -n 's/\.\.\..*//p' copy.txt | paste -sd ,)" "Total Bytes Copied,Total Copies"
	grep -q '^15,000 (.*) in 3 copies .*:copy ' copy.txt
	expect_equal "$("$RUST_PERF" dhat --input ad-hoc.out --sort blocks | head -4)" "Total Units...21
Total Events...3

3 (100.0%) of 21 units <stdin>:copy (line 4)"
	expect_error 1 "different kinds" cmp heap.out copy.out
}

@test "a failed or interrupted program gives its status and the partial profile" {
	run -7 profile callgrind --bin "$COSTS" -- 10 fail
	expect_contains "$output" "failed with status 7"
	[ "$(cost spin)" -gt 0 ]
	start log "$RUST_PERF" callgrind --bin "$COSTS" -n 500 -- 10 wait
	eventually grep -q wait log
	interrupt "$PID"
	expect_contains "$(cat log)" "the profile is partial"
	expect_contains "$(cat log)" "costs.c:spin"
}

@test "every form of callgrind's format is read" {
	cat >hand.out <<-'END'
		# callgrind format
		positions: instr line
		events: Dr Ir
		ob=(1) /bin/a b
		fl=(1) 1 c++/a.rs
		fn=(1) (below main)
		0x10 10 1 100
		cfn=(2) _ZN2vm4eval17h0123456789abcdefE
		calls=2 0x20 20
		+2 * 5 70
		fn=(2)
		+16 +10 2 30
		fi=(2) inlined.rs
		* -15 3
		fe=(1)
		jump=1 +4 +1
		* *
		fn=(3) _$LT$vm..A$u20$as$u20$vm..B$GT$::f::h0123456789abcdef'2
		0x40 30 0 40
		totals: 6 170
	END
	profile callgrind --input hand.out --sort ir
	expect_equal "$(jq -sc 'map([.name, .file, .events.Ir, .events.Dr])' out.json)" \
		'[[null,null,170,6],["(below main)","1 c++/a.rs",100,1],["<vm::A as vm::B>::f","1 c++/a.rs",40,0],["vm::eval","1 c++/a.rs",30,5]]'
	profile callgrind --input hand.out --by crate
	expect_equal "$(cost vm Ir crate) $(cost '[a b]' Ir crate)" "70 100"
	profile callgrind --input hand.out --annotate vm::eval
	expect_equal "$(jq -sc 'map(.line)' out.json)" "[20,5]"
}

@test "bad input names the cause and the remedy" {
	for tool in callgrind cachegrind massif dhat; do
		profile $tool --bin "$COSTS" --keep
		head -c -30 $tool.out >cut.out
		expect_error 1 "cut.out: it is cut off" $tool --input cut.out
	done
	expect_error 1 "is the output of massif" callgrind --input massif.out
	expect_error 1 "no cache counts" cachegrind --input callgrind.out
	expect_error 1 "not valgrind's output" callgrind --input out.json
	expect_error 2 'unknown --sort "speed"' cachegrind --bin "$COSTS" --sort speed
	expect_error 1 "cannot run ./missing" callgrind --bin ./missing
	RUN_AS=(env PATH=/nowhere CARGO=)
	expect_error 1 "install valgrind" callgrind --bin "$COSTS"
	expect_error 1 "install Rust" callgrind
}
