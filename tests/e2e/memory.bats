# What the in-process engine takes of a target's memory and stack.

load ../helpers

ENGINE=inproc
CROWD=$TARGETS/crowd

# limit_memory MB: sets LIMITED to what runs a command in a new cgroup with that limit.
limit_memory() {
	needs_root
	local own limit=memory.limit_in_bytes
	own=$(sed -n 's/^[0-9]*:memory://p' /proc/self/cgroup)
	GROUP=/sys/fs/cgroup/memory$own/${SCRATCH##*/}
	if [ -z "$own" ]; then
		GROUP=/sys/fs/cgroup/${SCRATCH##*/} limit=memory.max
		echo +memory >/sys/fs/cgroup/cgroup.subtree_control
	fi
	# The limit is an ancestor's, as a pod's is.
	mkdir -p "$GROUP/inner"
	echo "$1M" >"$GROUP/$limit"
	LIMITED=(sh -c 'echo $$ >"$0/inner/cgroup.procs" && exec "$@"' "$GROUP")
	echo "$GROUP" >>"$BATS_FILE_TMPDIR/groups"
}

teardown_file() {
	local group
	[ ! -e "$BATS_FILE_TMPDIR/groups" ] || while read -r group; do
		eventually rmdir "$group/inner"
		rmdir "$group"
	done <"$BATS_FILE_TMPDIR/groups"
}

# hold_counts TRACER: sets $COUNTS to a path of its shared memory that outlives it.
hold_counts() {
	exec 9<"$(find "/proc/$1/fd" -lname '/memfd:rust_perf (deleted)' -o -lname '/memfd:*counts*')"
	COUNTS=/proc/$BASHPID/fd/9
}

# start_crowd WAY ARGUMENTS...: traces it, launched or attached. Sets $TRACER, $TARGET and $COUNTS.
start_crowd() {
	private_copy "$CROWD"
	exec 9<&-
	rm -f gate gate.again out.json
	if [ "$1" = attached ]; then
		start target.log "${LIMITED[@]}" "./$NAME" "${@:2}" gate
		TARGET=$PID
		eventually grep -q ready target.log
		attach out.json --engine inproc -p "$TARGET" -f 'work_*' "${OPTIONS[@]}"
	else
		start target.log "$RUST_PERF" --engine inproc --format json -o out.json --lib "./$NAME" -f 'work_*' "${OPTIONS[@]}" \
			-- "${LIMITED[@]}" "./$NAME" "${@:2}" gate
		TRACER=$PID
		eventually grep -q ready target.log
		TARGET=$(pgrep -x "$NAME")
	fi
	hold_counts "$TRACER"
	touch gate
}

counts_kb() {
	echo $(($(stat -Lc %b "$COUNTS") / 2))
}

counts_are_under_kb() {
	[ "$(counts_kb)" -lt "$1" ] || fail "the counts take $(counts_kb) KB"
}

await_crowd() {
	eventually grep -qx 'done' target.log
}

# end_crowd WAY DEPTH: it ends as it does untraced.
end_crowd() {
	touch gate.again
	[ "$1" = launched ] || wait "$TARGET"
	wait "$TRACER"
	expect_contains "$(cat target.log)" "$("$CROWD" 1 1 "$2" | cut -d , -f 1),"
}

has_ended() {
	! grep -qs '^State:.[^Z]' "/proc/$1/status"
}

@test "2,000 threads that call 300 functions cost under 100 MB, and each call is counted" {
	for way in launched attached; do
		start_crowd $way 2000 3 1
		await_crowd
		counts_are_under_kb $((100 << 10))
		end_crowd $way 1
		expect_equal "$(totals 'map([.count, .dropped, .in_flight]) | [length, unique]')" "[300,[[6000,0,0]]]"
	done
}

@test "many calls, and recursion, take little more memory" {
	start_crowd launched 200 30 3
	await_crowd
	counts_are_under_kb $((24 << 10))
	end_crowd launched 3
	expect_totals count=5400000
}

@test "the counts that threads share are exact under signal handlers, with labels and allocations" {
	OPTIONS=(--by arg0 --allocations)
	TICKS=1 start_crowd launched 100 10 2
	await_crowd
	counts_are_under_kb $((24 << 10))
	end_crowd launched 2
	expect_totals count=$((600000 + 2 * $(sed -n 's/.*ticks //p' target.log)))
}

@test "the counts keep to a quarter of a cgroup's headroom, and the rest is dropped with a gap" {
	limit_memory 32
	for way in launched attached; do
		start_crowd $way 400 2 6
		await_crowd
		counts_are_under_kb $((8 << 10))
		end_crowd $way 6
		expect_equal "$(totals 'map([.count + .dropped, .in_flight]) | [length, unique]')" "[300,[[4800,0]]]"
		expect_equal "$(totals '[(map(.count) | add > 0), (map(.dropped) | add > 0)]')" "[true,true]"
		expect_contains "$(of gap 'map(.reason)')" "a quarter of the memory that its cgroup has left"
	done
}

@test "processes of one cgroup share its quarter" {
	limit_memory 64
	private_copy "$CROWD"
	for copy in 1 2 3 4 5 6; do
		start $copy.log "${LIMITED[@]}" "./$NAME" 150 2 6 gate
		eventually grep -q ready $copy.log
	done
	attach out.json --engine inproc -n "$NAME" -f 'work_*'
	touch gate
	for copy in 1 2 3 4 5 6; do eventually grep -qx 'done' $copy.log; done
	[ "$(find "/proc/$TRACER/fd" -lname '/memfd:*counts*' -exec stat -Lc %b {} + | awk '{ kb += $1 / 2 } END { print kb }')" -lt $((17 << 10)) ]
	touch gate.again
	for pid in "${STARTED[@]}"; do wait "$pid"; done
	expect_equal "$(totals 'map(.count + .dropped) | add')" $((6 * 150 * 2 * 6 * 300))
}

@test "a recording's rings shrink to fit a cgroup, and lose nothing" {
	limit_memory 32
	private_copy "$CROWD"
	expect_unharmed "$RUST_PERF" record --engine inproc --lib "./$NAME" -f 'work_*' -- "${LIMITED[@]}" "./$NAME" 20 150 1
	expect_equal "$("$RUST_PERF" report --format json | jq -sc 'map(.calls) | [length, unique]')" "[300,[3000]]"
}

@test "patches that do not fit a cgroup are a gap" {
	limit_memory 12
	for i in $(seq 1000); do echo "__attribute__((aligned(4096))) int wide_$i(int x) { return x + $i; }"; done >wide.c
	echo 'int pause(void); int main(int count, char **words) { return count > 1 ? pause() : wide_7(0); }' >>wide.c
	gcc -o wide wide.c
	expect_unharmed trace --lib ./wide -f 'wide_*' -- "${LIMITED[@]}" ./wide
	expect_contains "$(of gap 'map(.reason)')" "its patches need"
	start target.log "${LIMITED[@]}" ./wide waits
	eventually grep -qx wide "/proc/$PID/comm"
	trace -p "$PID" -f 'wide_*' -d 0.02
	expect_contains "$(of gap 'map(.reason)')" "its patches need"
}

@test "the memory is given back after kill -9, under running hits, and no keeper stays" {
	for way in launched attached; do
		ENDLESS=1 start_crowd $way 4 1 40
		eventually eval '! counts_are_under_kb 4096'
		keeper=$(pgrep -P "$TRACER" -x 'memory keeper')
		expect_equal "$(ps -o sid= -p "$keeper" | xargs)" "$keeper"
		kill -KILL "$TRACER"
		eventually has_ended "$keeper"
		touch gate.again
		eventually grep -q '^sum' target.log
		counts_are_under_kb 256
		expect_equal "$(tail -n 1 target.log)" "$("$CROWD" 1 1 40)"
	done
}

@test "hits come to no harm while their memory is emptied again and again" {
	for query in "" "--by arg0" "--slow 1ns --no-samples --allocations"; do
		read -ra OPTIONS <<<"$query"
		for way in launched attached; do
			TICKS=1 ENDLESS=1 start_crowd $way 4 1 40
			eventually eval '! counts_are_under_kb 2048'
			for _ in $(seq 20); do fallocate --punch-hole -o "$(getconf PAGESIZE)" -l 2G "$COUNTS"; done
			end_crowd $way 40
		done
	done
}

@test "a recording's rings stay empty after kill -9" {
	private_copy "$TARGETS/crowd_pg"
	touch gate
	ENDLESS=1 start target.log "$RUST_PERF" record -- "./$NAME" 2 1 1 gate
	eventually grep -q busy target.log
	hold_counts "$PID"
	eventually eval '! counts_are_under_kb 1024'
	keeper=$(pgrep -P "$PID" -x 'memory keeper')
	kill -KILL "$PID"
	eventually has_ended "$keeper"
	sleep 0.1
	touch gate.again
	eventually grep -q '^sum' target.log
	counts_are_under_kb 256
	expect_equal "$(tail -n 1 target.log)" "$("$CROWD" 1 1 1)"
}

@test "the memory is given back at a normal end, though a launched command's child runs on" {
	private_copy "$CROWD"
	ENDLESS=1 start target.log "$RUST_PERF" --engine inproc -o out.txt --lib "./$NAME" -f 'work_*' \
		-- sh -c "./$NAME 4 1 40 gate & until [ -e leave ]; do sleep 0.05; done"
	eventually grep -q ready target.log
	hold_counts "$PID"
	touch gate
	eventually eval '! counts_are_under_kb 4096'
	keepers=$(pgrep -P "$PID" -x 'memory keeper' || true)
	touch leave
	eventually grep -q "left process" target.log
	interrupt "$PID"
	counts_are_under_kb 256
	has_ended "$keepers"
	touch gate.again
	eventually grep -q '^sum' target.log
	expect_equal "$(tail -n 1 target.log)" "$("$CROWD" 1 1 40)"
}

SPANS=(-b '*' -f hit_leaf -f hit_tail_caller)
DEEPEST=(--slow 1ns --no-samples --allocations)
QUERIES=("" "--by label" "--by comm --key arg0 --stuck 1s" "--by str:arg0 --where str:arg0!=x ${DEEPEST[*]}"
	"--by end:str:arg0 --time poll ${DEEPEST[*]}" "--time busy ${DEEPEST[*]}")

expect_small_stack() {
	local bytes
	bytes=$(awk '/ bytes at / { print $1 }' target.log)
	((bytes > 256 && bytes < 1024)) || fail "$*: $(cat target.log)"
}

@test "a hit takes under 1 KB of stack, launched" {
	for query in "${QUERIES[@]}"; do
		read -ra words <<<"$query"
		trace "${SPANS[@]}" "${words[@]}" -- "$TARGETS/stack_use" filtered >target.log
		expect_small_stack "$query"
		expect_equal "$(totals 'map(select(.span == "fn:hit_leaf").count) | add')" $((203 * 42))
	done
	"$RUST_PERF" record "${SPANS[@]}" -- "$TARGETS/stack_use" filtered >target.log
	expect_small_stack record spans
	"$RUST_PERF" record -- "$TARGETS/stack_use" filtered >target.log
	expect_small_stack record
	"$RUST_PERF" record --values --calls "${SPANS[@]}" -- "$TARGETS/stack_use" filtered >target.log
	expect_small_stack record spans with values
	"$RUST_PERF" record --values -- "$TARGETS/stack_use" filtered >target.log
	expect_small_stack record with values
}

@test "a hit takes under 1 KB of stack, attached, also with two tracers and after their death" {
	private_copy "$TARGETS/stack_use"
	for query in "${QUERIES[@]}"; do
		read -ra words <<<"$query"
		rm -f gate gate.again ./*.json
		start target.log "./$NAME" filtered gate
		TARGET=$PID
		eventually grep -q ready target.log
		attach first.json --engine inproc -p "$TARGET" "${SPANS[@]}" "${words[@]}"
		first=$TRACER
		[[ $query != *--slow* ]] || attach second.json --engine inproc -p "$TARGET" "${SPANS[@]}" "${words[@]}"
		touch gate
		eventually grep -q through target.log
		kill -KILL "$first"
		[ "$TRACER" = "$first" ] || kill -KILL "$TRACER"
		touch gate.again
		wait "$TARGET"
		expect_small_stack "$query"
	done
}
