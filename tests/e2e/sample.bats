#!/usr/bin/env bats
# Sampling, and the views of samples.

load ../trace_helpers

SAMPLED=$TARGETS/sampled

setup_file() {
	[ "$(id -u)" = 0 ] || [ "$(cat /proc/sys/kernel/perf_event_paranoid)" -le 2 ] || needs_root
}

# stacks_ms REGEX: the time of the folded stacks that match.
stacks_ms() {
	"$RUST_PERF" dump --flame-graph | awk -v pattern="$1" '$0 ~ pattern { ns += $NF } END { print int(ns / 1e6) }'
}

# expect_ms REGEX MS: a busy host adds samples, or takes some.
expect_ms() {
	local ms
	ms=$(stacks_ms "$1")
	((ms >= $2 / 2 && ms <= $2 * 2)) || fail "$1 has $ms ms, not about $2" "$("$RUST_PERF" dump --flame-graph)"
}

as_nobody() {
	cp "$RUST_PERF" "$SAMPLED" .
	RUST_PERF=./rust_perf SAMPLED=./sampled RUN_AS=(unprivileged)
}

@test "sample shares out the time of a program with no probes, with no root, and prints the top functions" {
	as_nobody
	run --separate-stderr unprivileged "$RUST_PERF" sample --top 2 "$SAMPLED" split
	expect_equal "$status ${lines[0]}" "3 split"
	[[ ${lines[1]} =~ ^[0-9]+\ samples\ taken,\ 0\ lost ]]
	[[ ${lines[5]} =~ ([7-9][0-9]|100)\.[0-9]%\ +burn$ ]]
	expect_ms '^_start;.*;main;heavy;burn ' 300
	expect_ms '^_start;.*;main;light;burn ' 100
	expect_equal "$(figure heavy '[.calls, (.total_percent | . > 55 and . < 92)] | tostring')" "[null,true]"
	expect_equal "$(info '[.hz, .is_wall, .lost_samples, .exit_status, .calls]')" "[999,false,0,3,null]"
}

# bats test_tags=tools
@test "threads and children are sampled, and a stripped program by the starts of its functions" {
	"$RUST_PERF" sample "$SAMPLED" family
	expect_ms ';in_thread;' 100
	expect_ms ';main;in_child;' 100
	expect_equal "$(info .processes)" 2
	objcopy --strip-all "$SAMPLED" stripped
	"$RUST_PERF" sample ./stripped child
	expect_ms "stripped[+]0x$(nm "$SAMPLED" | sed -n 's/^0*\(.*\) t in_child$/\1/p') " 100
}

@test "--wall adds the time that is blocked, by its stack, with and without root" {
	for change in : as_nobody; do
		$change
		"${RUN_AS[@]}" "$RUST_PERF" sample --wall "$SAMPLED" waits >summary 2>messages
		expect_ms ';main;napping;usleep;.*[[]blocked[]] ' 200
		expect_ms ';heavy;burn [0-9]' 300
		grep -qE ' ms  blocked +napping, in usleep$' summary
		rm rust_perf.data summary
		expect_equal "$(grep -c 'time in the kernel.* is left out' messages)" \
			"$("${RUN_AS[@]}" id -u | awk -v level="$(cat /proc/sys/kernel/perf_event_paranoid)" '{ print ($1 != 0 && level > 1) }')"
		rm messages
	done
}

@test "--wall tells preempted from blocked" {
	start rival.log taskset -c 0 sh -c 'while :; do :; done'
	"$RUST_PERF" sample --wall taskset -c 0 "$SAMPLED" waits
	[ "$(stacks_ms ';heavy;.*[[]preempted[]] ')" -gt 100 ]
	expect_equal "$(stacks_ms ';heavy;.*[[]blocked[]] ')" 0
}

@test "with spans, each label is a root, and all else vanishes, in either engine" {
	needs_root
	for engine in inproc kernel; do
		"$RUST_PERF" sample --engine $engine --wall -b request "$SAMPLED" spans
		expect_ms '^s:request[[]hot[]];_start;.*;heavy;burn [0-9]' 300
		expect_ms '^s:request[[]nap[]];.*;napping;.*blocked' 200
		expect_equal "$(stacks_ms 'idling') $(($(stacks_ms outside) < 2))" "0 1"
	done
	"$RUST_PERF" sample -f napping --wall "$SAMPLED" spans
	expect_equal "$("$RUST_PERF" dump --flame-graph | cut -d ';' -f 1 | sort -u)" napping
}

@test "a running process is sampled by id and by name, also in a container, and runs on" {
	needs_root
	private_copy "$SAMPLED"
	start target.log unshare --pid --kill-child "./$NAME" forever
	eventually pgrep -x "$NAME" >pid
	"$RUST_PERF" sample -p "$(cat pid)" --wall -d 0.3
	expect_ms ';idling;.*blocked' 300
	"$RUST_PERF" sample -n "$NAME" --engine inproc -b request --wall -d 1.5
	[ "$(stacks_ms '^s:request')" -gt 100 ]
	kill -0 "$(cat pid)"
}

@test "a stack with an untouched page is whole, and one that is too deep is counted and shown" {
	"$RUST_PERF" sample "$SAMPLED" hole
	expect_ms '^[^[].*;roomy;heavy' 260
	"$RUST_PERF" sample "$SAMPLED" deep >summary
	expect_ms '^[[]cut short[]];descend;.*;light' 100
	grep -q "0 lost, $(info .cut_stacks) with a stack that is cut short" summary
	[ "$(info .cut_stacks)" -gt 40 ]
}

@test "samples that are lost while rust_perf is stopped are counted, and the program goes on" {
	start log "$RUST_PERF" sample --hz 10000 -- sh -c 'kill -STOP $PPID; "$0" waits; kill -CONT $PPID; "$0" child' "$SAMPLED"
	wait "$PID" || wait "$PID"
	[ "$(info .lost_samples)" -gt 100 ]
	grep -q "$(info .lost_samples) samples and .* were lost" log
	expect_contains "$("$RUST_PERF" report 2>&1)" "samples that were lost"
}

# bats test_tags=tools
@test "every view opens samples, those of format 2 too, and cmp refuses to mix them with calls" {
	samples=$ROOT/tests/samples/recording-2.data
	expect_equal "$("$RUST_PERF" dump --flame-graph "$samples")" "$(cat "$ROOT/tests/samples/recording-2.txt")"
	"$RUST_PERF" graph "$samples" | grep -qE ' ms : .*\([0-9.]+%\) heavy$'
	"$RUST_PERF" dump --svg "$samples" | xmllint --noout -
	expect_equal "$("$RUST_PERF" dump --chrome "$samples" 2>/dev/null | jq 'any(.traceEvents[]; .name == "napping")')" true
	expect_contains "$("$RUST_PERF" html "$samples")" '"kind":"samples"'
	"$RUST_PERF" sample --wall "$SAMPLED" child
	expect_equal "$("$RUST_PERF" cmp --format json "$samples" rust_perf.data | jq -s 'map(select(.name == "[blocked]").before)[0]')" 200291044
	expect_error 1 "has samples of wall time, and" cmp "$samples" "$ROOT/tests/samples/recording-1.data"
}

@test "a refusal to sample names its remedy, and a target with no span suggests sample" {
	RUN_AS=("$TARGETS/deny" perf_event_open)
	expect_error 1 "--cap-add PERFMON" sample "$SAMPLED" child
	[ ! -e rust_perf.data ]
	RUN_AS=()
	expect_error 2 "at most 10000" sample --hz 20000 "$SAMPLED" child
	expect_error 2 "--by applies to spans" sample --by tid "$SAMPLED" child
	expect_error 2 "rust_perf sample" -- "$SAMPLED" child
	expect_error 1 "rust_perf sample" -b '*' -- /bin/true
}

@test "CPU time that got no samples is warned of, and a function that never returned is no gap" {
	"$RUST_PERF" sample --hz 1 "$SAMPLED" waits 2>messages
	grep -q 'the samples stand for only 0 ns of .* raise --hz' messages
	"$RUST_PERF" sample -f idling "$SAMPLED" spans 2>messages
	expect_equal "$(info .gap_count)" 0
}

@test "without root, a slow call's time in system calls is the kernel's, and no function's" {
	[ "$(cat /proc/sys/kernel/perf_event_paranoid)" = 2 ] || skip "needs kernel.perf_event_paranoid=2"
	as_nobody
	cp "$TARGETS/slow" .
	trace -b request --slow 5ms -- ./slow reads
	expect_equal "$(of slow '.[0].where | map(select(.state == "running"))[0].stack')" '["[kernel]"]'
}

@test "without privileges, a preempted call is not placed by a sample from before it" {
	cp "$RUST_PERF" "$TARGETS/steady" .
	echo "20000 20000" >steady.plan
	start rival.log taskset -c 0 sh -c 'while :; do :; done'
	unprivileged ./rust_perf -f work --slow 1ms --slow-max 100 --format json -o out.json -- taskset -c 0 ./steady </dev/null
	expect_equal "$(of slow 'map(.where[] | select(.state == "waiting").stack[0]) | any(. == "[stack not seen]")')" true
}
