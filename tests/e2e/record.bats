#!/usr/bin/env bats
# Recording every call: the program is unharmed, and the counts are exact.

load ../trace_helpers

TREE="main{tree{outer{inner{leaf;leaf;}other{leaf;}inner{leaf;leaf;}}other{leaf;}}}"

# bats test_tags=tools
@test "every kind of instrumented build gives the same calls" {
	for flags in "gcc -O0 -pg" "gcc -O2 -pg -flto" "gcc -O2 -pg -no-pie -fno-pie" "gcc -O2 -pg -mfentry" \
		"gcc -O2 -finstrument-functions" "clang -O2 -pg -fuse-ld=lld" "clang -O0 -pg -fuse-ld=mold" \
		"clang -O2 -finstrument-functions"; do
		$flags -D_GNU_SOURCE -I"$ROOT/include" -o program "$ROOT/tests/targets/calls.c"
		expect_equal "$flags $("$RUST_PERF" live ./program tree | shape)" "$flags $TREE"
		record_unharmed ./program values
		expect_equal "$(calls)" "aligned=1 leaf=1 main=1 mix=300000 values=1 widen=1"
		expect_equal "$(info '[.unwound, .unfinished]')" "[0,0]"
	done
}

@test "recording needs no privileges" {
	cp "$RUST_PERF" "$CALLS" .
	unprivileged ./rust_perf record ./calls_pg numbers 27
	expect_equal "$(calls)" "fib=635621 main=1 numbers=1"
}

@test "threads are recorded apart, with their names" {
	"$RUST_PERF" record "$CALLS" threads 25
	expect_equal "$(calls)" "fib=971140 main=1 threads=1 worker=4"
	expect_equal "$("$RUST_PERF" dump --chrome -D 1 | jq -c '[.traceEvents[] | select(.name == "thread_name").args.name] | unique')" \
		'["calls_pg","work\"er\\\u001b\\xff"]'
}

# bats test_tags=tools
@test "fork, exec and dlopen are followed" {
	"$RUST_PERF" record "$CALLS" family
	expect_equal "$(calls) $(info .processes)" "family=1 fib=15 inner=1 leaf=3 main=2 numbers=1 other=1 2"
	gcc -pg -shared -fPIC -I"$ROOT/include" -o library.so "$ROOT/tests/targets/library.c"
	"$RUST_PERF" record "$CALLS" loads ./library.so
	expect_equal "$(figure library_work .calls)" 6
	"$RUST_PERF" record sh -c '"$0" tree' "$CALLS"
	expect_equal "$(replayed)" "$TREE"
}

@test "longjmp unwinds the calls that it leaves" {
	record_unharmed "$CALLS" jumps
	expect_equal "$(figure leap '[.calls, .unwound] | @csv') $(replayed -N leap)" "30,30 main{jumps{other{leaf;}}}"
}

@test "longjmp may switch stacks" {
	record_unharmed "$CALLS" switches
	expect_equal "$(figure leaf .calls)" 100
}

# bats test_tags=tools
@test "C++ exceptions are caught as usual, with a shared or a static unwinder" {
	for flags in "g++ -O0" "clang++ -O2" "g++ -O2 -static-libgcc -static-libstdc++"; do
		$flags -pg -o program "$ROOT/tests/targets/exceptions.cpp"
		record_unharmed ./program
		expect_equal "$(calls)" "demo::Guard::~Guard=30 demo::fall<int>=30 main=1"
		expect_equal "$(figure 'demo::fall<int>' .unwound)" 15
	done
}

@test "signal handlers that come in the middle of a hook are counted too" {
	counts=$("$RUST_PERF" record "$CALLS" signals)
	expect_equal "$(calls | sed 's/ main=1//; s/ signals=1//')" "$counts"
	expect_equal "$(info '[.unwound, .unfinished, .lost_events]')" "[0,0,0]"
}

@test "tail calls nest, and a loop of them stays shallow" {
	record_unharmed "$CALLS" tails 3
	expect_equal "$(replayed)" "main{tails{even{odd{even{odd;}}}}}"
	record_unharmed "$CALLS" tails 2000000
	expect_equal "$(calls) $(info .deepest)" "even=1000001 main=1 odd=1000000 tails=1 67"
}

@test "a backtrace, coroutines and deep recursion work as they do untraced" {
	record_unharmed "$CALLS" stack
	record_unharmed "$CALLS" coroutines
	expect_equal "$(calls)" "coroutine=1 coroutines=1 leaf=100 main=1 pass_turn=200"
	record_unharmed "$CALLS" deep 100000
	expect_equal "$(info .deepest)" 100002
	for view in graph "dump --svg" "dump --flame-graph" "dump --uftrace out"; do
		read -ra words <<<"$view"
		[[ $view == *uftrace* ]] || words+=(-o view.txt)
		run -0 "$RUST_PERF" "${words[@]}"
		expect_contains "$output" "depth"
	done
}

@test "filters give the same when recording and when viewing" {
	"$RUST_PERF" record -o all.data "$CALLS" tree
	while read -r wanted filters; do
		read -ra words <<<"$filters"
		expect_equal "$filters: $(replayed "${words[@]}" all.data)" "$filters: $wanted"
		expect_equal "$filters: $("$RUST_PERF" live "${words[@]}" "$CALLS" tree | shape)" "$filters: $wanted"
	done <<-'END'
		other{leaf;}other{leaf;} -F other
		main{tree{other{leaf;}}} -N outer
		main{tree{outer;other;}} -D 3
		outer{inner;other;inner;} -F outer -D 2
		outer{other{leaf;}} -F outer -N in*
		outer{other;}other; -F ^o(ut|th)er$ -D 1
		other{leaf;} -F other -N outer
	END
}

@test "-t drops the shorter calls, and recursion counts once in a total" {
	"$RUST_PERF" record -t 50ms "$CALLS" slow 10
	expect_equal "$(calls)" "main=1 nap=10 slow=1"
	expect_equal "$(figure nap '.total_ns == .max_ns and .total_ns == .self_ns and .p50_ns >= 100e6')" true
}

@test "a filter that matches nothing is an error with suggestions" {
	expect_error 1 'did you mean "outer"' record -F outerr -- "$CALLS" tree
	"$RUST_PERF" record "$CALLS" tree
	expect_error 1 'did you mean "inner"' replay -N iner
	expect_error 1 'did you mean "inner"' graph iner
	expect_error 2 "not a regular expression" report -F '^(a'
	expect_error 2 "with a unit" report -t 5
}

@test "a run with nothing to record is refused, and the old recording stays" {
	echo earlier >rust_perf.data
	expect_error 1 "no span" record -b nothing "$TARGETS/names"
	expect_error 2 "add -b" record --engine kernel -p $$
	expect_equal "$(cat rust_perf.data)" earlier
	"$RUST_PERF" record "$CALLS" tree
	expect_equal "$(cat rust_perf.data.old)" earlier
}

@test "after a crash every event is there, and the status is passed on" {
	run -137 "$RUST_PERF" record "$CALLS" crashes
	expect_equal "$(replayed -N inner)" "main{crashes{outer{other{leaf;}}}(unfinished)}(unfinished)"
}

@test "when rust_perf is killed the program runs on, and the whole chunks open" {
	start log "$RUST_PERF" record "$CALLS" endless stop
	eventually grep -q ready log
	eventually sh -c '[ "$(stat -c %s rust_perf.data)" -gt 100000 ]'
	kill -KILL "$PID"
	touch stop
	eventually grep -q "done" log
	run -0 --separate-stderr "$RUST_PERF" info --format json
	expect_contains "$stderr" "cut off"
	expect_equal "$(jq -c '[.is_complete, .calls > 10000]' <<<"$output")" "[false,true]"
}

@test "when the disk fills, the program finishes and the whole chunks open" {
	run -1 bash -c '"$0" record -o - "$1" numbers 30 | head -c 200000 >rust_perf.data; exit ${PIPESTATUS[0]}' "$RUST_PERF" "$CALLS"
	expect_contains "$output" 832040
	expect_contains "$output" "cannot write the recording"
	expect_equal "$(info '.calls > 10000')" true
	run -1 "$RUST_PERF" record -o /dev/full "$CALLS" tree
	expect_contains "$output" "No space left"
}

@test "when the writer is stopped the agent drops events, and the loss is counted" {
	start log "$RUST_PERF" record sh -c 'exec "$0" endless stop' "$CALLS"
	eventually grep -q ready log
	kill -STOP "$PID"
	sleep 0.2
	touch stop
	PATIENCE_SECONDS=2 eventually grep -q "done" log
	kill -CONT "$PID"
	wait "$PID"
	expect_contains "$(cat log)" "events were lost"
	expect_contains "$("$RUST_PERF" replay -D 2 2>&1)" "events lost */"
}

@test "more threads than have rings are named as the limit" {
	run -0 "$RUST_PERF" record -b work -- "$WORKLOAD" threads 4200 1
	expect_contains "$output" "80 events were lost to the limit of 4160 threads"
	expect_equal "${#lines[@]} $(calls 2>/dev/null)" "1 w:work=4160"
}

@test "spans and calls share a recording" {
	"$RUST_PERF" record -b '*,mark' "$CALLS" spans
	step="{other{leaf;}/* demo:mark */}"
	expect_equal "$(replayed)" \
		"main{spans{demo:step[first]${step}demo:step[second]${step}demo:left;/* demo:right ends; it began elsewhere or overlapped others */}}"
	expect_equal "$("$RUST_PERF" live -b step -F demo:step -D 2 "$CALLS" spans | shape)" "demo:step[first]{other;}demo:step[second]{other;}"
}

@test "the spans of a running process are recorded" {
	needs_root
	private_copy "$WORKLOAD"
	start_gated "./$NAME" threads 4 5000
	start log "$RUST_PERF" record -b work -n "$NAME"
	eventually grep -q "Ctrl-C" log
	touch gate
	wait "$PID"
	expect_equal "$(calls) $(info '[.engine, .threads, .lost_events]')" 'w:work=20000 ["kernel",4,0]'
}

# bats test_tags=tools
@test "a program that wrecks the rings cannot hurt rust_perf" {
	for seed in 1 2 3; do
		"$BUILD/sanitized/rust_perf" record -b call -- "$TARGETS/vandal" $seed rings
		"$BUILD/sanitized/rust_perf" report >report.txt
		grep -q "Total time" report.txt
	done
}

@test "an exception unwinds the calls that it leaves" {
	record_unharmed "$TARGETS/exceptions_pg"
	expect_equal "$(figure 'demo::fall<int>' '[.calls, .unwound] | @csv')" 30,15
}

# bats test_tags=tools
@test "calls that are made while a name is sought in large debug information are all recorded" {
	echo '__attribute__((noipa)) static int twin(int n) { return n + 1; } int other(int n) { return twin(n); }' >other.c
	cat >busy.c <<-'EOF'
		int other(int);
		__attribute__((noipa)) static int twin(int n) { return n + 2; }
		int main(void) { int n = 0; for (int i = 0; i < 1000000; i++) n = other(twin(n)); return n != 3000000; }
		asm(".pushsection .debug_ranges, \"\", %progbits; .fill 64 << 20; .popsection");
	EOF
	gcc -O2 -g -fno-optimize-sibling-calls -o busy busy.c other.c
	"$RUST_PERF" record ./busy
	expect_equal "$(figure twin@busy.c .calls) $(figure twin@other.c .calls) $(figure other .calls)" "1000000 1000000 1000000"
	expect_equal "$(info '[.lost_events, .unfinished, .deepest]')" "[0,0,3]"
}

# bats test_tags=tools
@test "with -f, the calls that a longjmp leaves keep their place and their time" {
	gcc -xc -o leaving - <<-'EOF'
		#include <setjmp.h>
		#include <unistd.h>
		jmp_buf back;
		void nap(void) { usleep(2000); }
		void leave(void) { nap(); longjmp(back, 1); }
		void middle(void) { nap(); leave(); }
		void protect(void) { if (!setjmp(back)) middle(); }
		int main(void) { protect(); protect(); }
	EOF
	for engine in inproc kernel; do
		run -0 "$RUST_PERF" record --engine $engine -f protect,middle,leave,nap -- ./leaving
		[[ $output != *lost* ]] || fail "$output"
		expect_equal "$(replayed)" "$(printf 'protect{middle{nap;leave{nap;}(unwound)}(unwound)}%.0s' 1 2)"
		expect_equal "$(figure middle '.total_ns >= 8e6')" true
	done
}

# bats test_tags=tools
@test "with -f, a call on a coroutine's stack next door is not taken for unwound" {
	gcc -xc -o turns - <<-'EOF'
		#include <ucontext.h>
		#include <unistd.h>
		ucontext_t home, turns[2];
		char stacks[2][12288];
		void lower(void) { swapcontext(&turns[0], &turns[1]); usleep(5000); }
		void upper(void) { swapcontext(&turns[1], &turns[0]); }
		int main(void) {
			for (int i = 0; i < 2; i++) {
				getcontext(&turns[i]);
				turns[i].uc_stack = (stack_t){stacks[i], 0, sizeof(stacks[i])};
				turns[i].uc_link = i ? &turns[0] : &home;
				makecontext(&turns[i], i ? upper : lower, 0);
			}
			return swapcontext(&home, &turns[1]);
		}
	EOF
	run -0 "$RUST_PERF" record -f upper,lower -- ./turns
	[[ $output != *lost* ]] || fail "$output"
	expect_equal "$(figure lower '[.calls, .unwound, .total_ns >= 5e6] | tojson')" "[1,0,true]"
}
