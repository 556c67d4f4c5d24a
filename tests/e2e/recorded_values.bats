#!/usr/bin/env bats
# record --values: arguments and results, in replay and in timelines.

load ../trace_helpers
load ../attach_helpers

RECORDED=$TARGETS/recorded
SAMPLE=$ROOT/tests/samples/values-1

# A replay without its columns of times and threads.
lines() {
	"$RUST_PERF" replay "$@" | sed -n 's/^[^|]*| //p'
}

ALL_CALLS='make_calls(amount = 20) {
  route(size = 5, path = "/cart") = PUT;
  route(size = -1, path = NULL) = GET;
  route(size = 0, path = "a\x22\x0a\x1b[2J\xff<b>") = GET;
  route(size = 1, path = ?) = GET;
  halve(number = 5) = 2.5;
  factorial(number = 3) {
    factorial(number = 2) {
      factorial(number = 1) = 1;
    } = 2; /* factorial */
  } = 6; /* factorial */
  low_byte(number = 1) {
    negate(number = 2) = -2;
  } = 254; /* low_byte */
  drop_result(number = 4) {
    negate(number = 4) = -4;
  } /* drop_result */
  parse(text = "ff") = 255;
  spread(number = 9) = {...};
  leave_if(leaves = 1) {
  } /* leave_if: unwound */
  leave_if(leaves = 0) = 7;
  take_more(first = 1, ...);
  negate(number = 20) = -20;
  negate(number = 21) = -21;
} /* make_calls */'

@test "every call has its own arguments and result, through recursion, tail calls and longjmp" {
	record_unharmed "$RECORDED" calls
	plain=$(calls)
	expect_contains "$("$RUST_PERF" replay)" "route();"
	expect_unharmed "$RUST_PERF" record --values -- "$RECORDED" calls
	expect_equal "$(lines -F make_calls)" "$ALL_CALLS"
	expect_equal "$(calls) $(info .has_values)" "$plain true"
}

@test "values pass the filters of a recording, and live shows them" {
	run -3 "$RUST_PERF" live --values -F halve -F low_byte -N negate "$RECORDED" calls
	expect_equal "$(sed -n 's/^[^|]*| *//p' <<<"$output" | xargs -d '\n')" \
		"halve(number = 5) = 2.5; low_byte(number = 1) = 254;"
}

@test "a running process has its values recorded" {
	needs_ptrace
	start target.log "$RECORDED" calls gate
	target=$PID
	eventually grep -q ready target.log
	start log "$RUST_PERF" record --values -F make_calls -p "$target"
	eventually grep -q recording log
	touch gate
	wait "$target" || status=$?
	wait "$PID"
	expect_equal "$(lines)" "$ALL_CALLS"
	expect_equal "$status $(tail -n 1 target.log)" "3 $("$RECORDED" calls)"
}

@test "functions, inlined copies, imports and system calls have values as spans" {
	expect_unharmed "$RUST_PERF" record --values -f low_byte,parse,negate_twice,import:open -b syscall:openat -- "$RECORDED" calls
	expect_equal "$(lines)" 'low_byte(number = 1) = 254;
parse(text = "ff") = 255;
negate_twice(amount = 20);
open(arg0 = "/no/such/file", arg1 = 0, ...) {
  syscall:openat(dirfd = -100, path = "/no/such/file", flags = 0, mode = 0) = -ENOENT;
} = -1; /* open */'
}

@test "probes keep their numbered arguments, also where they overlap or change threads" {
	expect_unharmed "$RUST_PERF" record --values -b job,mark --key arg0 -- "$RECORDED" probes
	expect_equal "$(lines)" "recorded:job(arg0 = 3, arg1 = -30) {
  /* recorded:mark($(for i in {0..10}; do printf 'arg%d = %d, ' "$i" $((i + 1)); done)arg11 = 12) */
} = {arg0 = 3, arg1 = 33}; /* recorded:job */
recorded:job(arg0 = 1, arg1 = -10) = {arg0 = 1, arg1 = 11};
/* recorded:job(arg0 = 2, arg1 = -20) = {arg0 = 2, arg1 = 22} ends; it began elsewhere or overlapped others */"
	expect_equal "$("$RUST_PERF" dump --chrome | jq -c '[.traceEvents[] | select(.ph == "b").args]')" \
		'[{"arg0":"2","arg1":"-20","end:arg0":"2","end:arg1":"22"}]'
}

@test "a signal handler's calls never mix their values with those that it interrupts" {
	for spans in "" "-f echo,echo_by_jump"; do
		read -ra words <<<"$spans"
		run -3 "$RUST_PERF" record --values "${words[@]}" -- "$RECORDED" signals
		"$RUST_PERF" dump --chrome | awk -F '"' '/"name":"echo/ {
			for (i = 1; i < NF; i++) value[$i] = $(i + 2)
			number = value["number"]; handled += number > 1000000
			wrong += !/"number":/ || !/"result":/ || value["result"] != -number ||
				(/"echo"/ && (value["digits"] != number % 2 || value["again"] != number))
		} END { print (handled >= 400), wrong }' >verdict
		expect_equal "$spans $(cat verdict)" "$spans 1 0"
	done
}

@test "after lost events, a call does not get the result of a later one" {
	start log "$RUST_PERF" record --values -D 1 -F echo_for_long "$RECORDED" flood
	eventually grep -q flooding log
	kill -STOP "$PID"
	eventually grep -q dropping log
	kill -CONT "$PID"
	eventually sh -c "'$RUST_PERF' replay | grep -q echo_for_long"
	touch drained
	wait "$PID" || status=$?
	expect_equal "$status $(info '.lost_events > 0' 2>/dev/null)" "3 true"
	expect_equal "$(lines 2>/dev/null | grep echo_for_long | xargs -d '\n')" "echo_for_long(number = 1) { } /* echo_for_long */"
}

@test "with no debug information a named function keeps its registers, and the user is told" {
	objcopy --strip-debug "$RECORDED" bare
	run -3 "$RUST_PERF" live --values -F low_byte ./bare calls
	expect_contains "$output" "keep no values, since no debug information has their types; build with -g"
	expect_contains "$output" "  negate(...);"
	run -3 "$RUST_PERF" live --values -f negate ./bare calls
	expect_contains "$output" "keeps only its registers"
	[[ $output == *"negate(arg0 = 0x4, arg1 = "*") = 0xfffffffffffffffc;"* ]] || fail "$output"
	expect_error 2 "--values needs the in-process engine" record --values --engine kernel -b job -- ./bare probes
}

@test "a saved recording with values opens in every view, and a timeline has them as text" {
	expect_equal "$("$RUST_PERF" replay "$SAMPLE.data")" "$(cat "$SAMPLE.txt")"
	expect_equal "$("$RUST_PERF" dump --chrome "$SAMPLE.data" | jq -c '[.traceEvents[] | select(.name | test("^(route|leave_if)")).args][2:]')" \
		'[{"size":"0","path":"a\"\n\u001b[2J\\xff<b>","result":"GET"},{"size":"1","path":null,"result":"GET"},{"leaves":"1","end":"unwound"},{"leaves":"0","result":"7"}]'
	for view in graph report html "dump --svg" "dump --flame-graph"; do
		read -ra words <<<"$view"
		expect_contains "$("$RUST_PERF" "${words[@]}" "$SAMPLE.data")" factorial
	done
	expect_equal "$("$RUST_PERF" dump --pprof "$SAMPLE.data" | zgrep -ac factorial)" 1
}
