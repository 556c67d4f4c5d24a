#!/usr/bin/env bats
# Attaching the kernel engine to running processes.

ENGINE=kernel
load ../helpers

finish() {
	touch gate
	wait "$TRACER"
}

@test "-p covers that process and all its threads, and no other" {
	for method in $ATTACH_METHODS; do
		start_gated "$WORKLOAD" calls 999
		start_gated "$WORKLOAD" threads 4 100
		attach "$method.json" -p "$PID" -b work --attach "$method"
		finish
		expect_totals count=400 "$method.json"
		rm gate
	done
}

@test "-p leaves forked children out" {
	start_gated "$WORKLOAD" forks 3 100
	attach out.json -p "$PID" -b work
	finish
	expect_totals count=1
}

@test "-n finds every process of a long name, and their children, and ends with the last" {
	private_copy "$WORKLOAD" a-name-of-over-fifteen-characters
	cp "$WORKLOAD" "$NAME-not"
	for method in $ATTACH_METHODS; do
		start_gated "./$NAME-not" calls 999
		start_gated "./$NAME" calls 10
		start_gated "./$NAME" forks 2 100
		attach "$method.json" -n "$NAME" -b work --attach "$method"
		finish
		expect_totals "count=211 unmatched=2" "$method.json"
		rm gate
	done
}

@test "-n includes later processes, and says when a new file's first calls may be missed" {
	private_copy "$WORKLOAD"
	start_gated "./$NAME" calls 1
	attach out.json -n "$NAME" -b work
	"./$NAME" calls 10
	mkdir new
	cp "$NAME" new/
	start_gated "new/$NAME" calls 100
	eventually grep -q "new/$NAME.*first calls may be missed" out.json.log
	finish
	expect_totals count=111
}

@test "-n finds a program by the name of a symlink to it" {
	ln -s "$WORKLOAD" "link$$"
	start_gated "$WORKLOAD" calls 999
	start_gated "./link$$" forks 2 10
	attach out.json -n "link$$" -b work
	finish
	expect_totals "count=21 unmatched=2"
}

@test "-n waits for a process that is just starting" {
	private_copy "$WORKLOAD"
	start out.log "$RUST_PERF" -n "$NAME" -b work --format json -o out.json
	TRACER=$PID
	sleep 0.5
	start_gated "./$NAME" calls 5
	eventually grep -q start out.json
	finish
	expect_totals count=5
}

@test "three instances at once, started right after the example, each count their span" {
	private_copy "$BUILD/examples/test1"
	start test1.log "./$NAME"
	local tracers=()
	for span in add sub loop; do
		start $span.out "$RUST_PERF" -n "$NAME" -b $span -i 0.5 -d 1
		tracers+=("$PID")
	done
	for tracer in "${tracers[@]}"; do wait "$tracer"; done
	for span in add sub loop; do
		expect_equal "$(head -n 1 $span.out)" "Tracing function test1.$span functions ... Hit Ctrl-C to end."
		expect_equal "$(grep -c '^interval: count [1-9]' $span.out)" 2
	done
	expect_equal "$("$RUST_PERF" matrix loop.out add.out sub.out | sed -n 3p | xargs)" "fn_loop fn_add fn_sub"
}

@test "instances on the same and on different spans count exactly, side by side" {
	start_gated "$WORKLOAD" overlap 5000
	target=$PID
	attach a.json -p "$target" -b work
	first=$TRACER
	attach b.json -p "$target" -b work,other --attach perf
	second=$TRACER
	attach c.json -p "$target" -b other
	finish
	wait "$first"
	wait "$second"
	expect_counts w:work=5000 a.json
	expect_counts "w:work=5000 w:other=5000" b.json
	expect_counts w:other=5000 c.json
}

@test "two tracers share a semaphore, and the one that stays keeps it" {
	start target.log "$WORKLOAD" forever
	target=$PID
	attach a.json -p "$target" -b lazy
	leaver=$TRACER
	attach b.json -p "$target" -b lazy -i 0.05
	interrupt "$leaver"
	lines_before=$(wc -l <b.json)
	eventually sh -c "tail -n +$((lines_before + 2)) b.json | grep -q '\"count\":[1-9]'"
	expect_equal "$(cat target.log)" traced
	interrupt "$TRACER"
	eventually grep -q untraced target.log
}

# The bytes of a process's executable, as they are in its memory.
code_of() {
	local range
	range=$(awk '$2 == "r-xp" && /workload/ { print $1; exit }' "/proc/$1/maps")
	dd if="/proc/$1/mem" iflag=skip_bytes,count_bytes skip=$((0x${range%-*})) \
		count=$((0x${range#*-} - 0x${range%-*})) status=none | md5sum
}

@test "after kill -9 the target runs on, with its code and semaphores as they were" {
	start target.log "$WORKLOAD" forever
	target=$PID
	eventually grep -q workload "/proc/$target/maps"
	"$RUST_PERF" -p "$target" -b work,lazy -d 0.1 >/dev/null
	detached=$(code_of "$target")
	attach out.json -p "$target" -b work,lazy
	[ "$(code_of "$target")" != "$detached" ]
	eventually sh -c '[ "$(grep -cx traced target.log)" = 2 ]'
	kill -KILL "$TRACER"
	wait "$TRACER" || true
	eventually sh -c '[ "$(grep -cx untraced target.log)" = 2 ]'
	expect_equal "$(code_of "$target")" "$detached"
	kill -0 "$target"
}

@test "-n PATH covers every run of the file, until it is stopped" {
	private_copy "$WORKLOAD"
	attach out.json -n "./$NAME" -b work
	for calls in 1 20 300; do "./$NAME" calls $calls; done
	"$WORKLOAD" calls 4000
	interrupt "$TRACER"
	expect_totals count=321
}

@test "-n PATH covers the replaced file that still runs, and the new one" {
	private_copy "$WORKLOAD"
	start_gated "./$NAME" calls 10
	old=$PID
	rm "$NAME"
	cp "$WORKLOAD" "$NAME"
	attach out.json -n "./$NAME" -b work
	touch gate
	wait "$old"
	"./$NAME" calls 200
	interrupt "$TRACER"
	expect_totals count=210
}

@test "a file that is overwritten in place gets no stale breakpoints" {
	private_copy "$WORKLOAD"
	attach out.json -n "./$NAME" -b work
	cp "$TARGETS/arg_types" "$NAME"
	expect_equal "$("./$NAME")" "evaluated 0"
	cp "$WORKLOAD" "$NAME"
	start_gated "./$NAME" calls 7
	eventually grep -q "a file not seen before" out.json.log
	touch gate
	wait "$PID"
	interrupt "$TRACER"
	expect_totals count=7
}

@test "a file that is overwritten while rust_perf is stopped gets no stale breakpoints" {
	private_copy "$WORKLOAD"
	for method in $ATTACH_METHODS; do
		cp "$WORKLOAD" "$NAME"
		attach "$method.json" -n "./$NAME" -b work -f work_on_thread --attach "$method"
		kill -STOP "$TRACER"
		"./$NAME" calls 7
		timeout 20 cp "$TARGETS/arg_types" "$NAME"
		expect_equal "$("./$NAME")" "evaluated 0"
		expect_equal "$(find "/proc/$TRACER/fd" -lname '*perf_event*' | wc -l) $(grep -l uprobe "/proc/$TRACER"/fdinfo/* | wc -l)" "0 0"
		kill -CONT "$TRACER"
		interrupt "$TRACER"
		expect_totals count=7 "$method.json"
	done
}

@test "a library that is overwritten before it is loaded gets no stale breakpoints" {
	cp "$TARGETS/libtarget.so" .
	start_gated "$WORKLOAD" load 1 10 ./libtarget.so
	attach out.json -p "$PID" -b call --lib libtarget.so
	cp "$TARGETS/libtarget_moved.so" libtarget.so
	eventually grep -q "now tracing" out.json
	finish
	expect_totals count=11
}

# bats test_tags=tools
@test "a stripped and deleted binary is traced" {
	private_copy "$WORKLOAD"
	strip "$NAME"
	start_gated "./$NAME" calls 10
	rm "$NAME"
	attach out.json -n "$NAME" -b work
	finish
	expect_totals count=10
}

@test "a deleted library is traced in the target, and left alone in other programs" {
	cp "$TARGETS/libtarget.so" "$TARGETS/library_user" .
	private_copy library_user
	start other.log ./library_user 999 "$SCRATCH/gate"
	other=$PID
	start target.log "./$NAME" 10 "$SCRATCH/gate"
	target=$PID
	eventually grep -q ready target.log
	eventually grep -q ready other.log
	rm libtarget.so
	attach out.json -n "$NAME" -b call
	# A breakpoint would give the process a private copy of the page.
	dirty_code() { grep -A 12 'r-xp.*libtarget' "/proc/$1/smaps" | awk '/^Anonymous/ { print $2 }'; }
	expect_equal "$(dirty_code "$other") $(dirty_code "$target")" "0 4"
	finish
	expect_totals count=10
}

@test "--lib covers a library that a running process loads later" {
	start_gated "$WORKLOAD" load 2 10 "$TARGETS/libtarget.so"
	attach out.json -p "$PID" -b call --lib "$TARGETS/libtarget.so"
	finish
	expect_totals count=22
}

@test "a target in another mount namespace is resolved through its own root" {
	mkdir private
	start target.log unshare --mount sh -c 'mount -t tmpfs none private && cp "$@" private &&
		exec private/library_user 10 "$PWD/gate"' - "$TARGETS/library_user" "$TARGETS/libtarget.so"
	eventually grep -q ready target.log
	attach out.json -p "$PID" -b call
	finish
	expect_totals count=10
}

@test "/proc/PID/exe is a path like any other" {
	private_copy "$WORKLOAD"
	start_gated "./$NAME" calls 10
	target=$PID
	rm "$NAME"
	attach out.json -n "/proc/$target/exe" -b work
	touch gate
	wait "$target"
	interrupt "$TRACER"
	expect_totals count=10
}

@test "inside a PID namespace, ids are the ones that ps shows there" {
	private_copy "$WORKLOAD"
	start outside.log "./$NAME" forever
	unshare --pid --fork --mount-proc sh -c '
		"./$1" --gate gate threads 2 10 >log & echo $! >pid
		"$0" -p $! -b work --by pid --format json -o p.json &
		"$0" -n "$1" -b work --by pid --format json -o n.json &
		for _ in $(seq 1000); do [ -s p.json ] && [ -s n.json ] || sleep 0.01; done
		touch gate; wait' "$RUST_PERF" "$NAME"
	expect_counts "w:work[$(cat pid)]=20" p.json
	expect_counts "w:work[$(cat pid)]=20" n.json
}

@test "CAP_BPF and CAP_PERFMON are enough, or it says that the kernel wants CAP_SYS_ADMIN" {
	cp "$RUST_PERF" "$TARGETS/libtarget.so" "$TARGETS/library_user" .
	start target.log "${NOBODY[@]}" ./library_user 10 gate
	eventually grep -q ready target.log
	RUN_AS=("${NOBODY[@]}" --inh-caps '+bpf,+perfmon' --ambient-caps '+bpf,+perfmon')
	if [[ $ATTACH_METHODS != multi* ]] && ! "${RUN_AS[@]}" ./rust_perf -p "$PID" -b call -d 0.01 >log 2>&1; then
		expect_contains "$(cat log)" CAP_SYS_ADMIN
		RUN_AS=("${NOBODY[@]}" --inh-caps +sys_admin --ambient-caps +sys_admin)
	fi
	RUST_PERF=./rust_perf attach out.json -p "$PID" -b call
	finish
	expect_totals count=10
}

@test "sys/sdt.h probes work, with semaphores outside a .probes section" {
	for method in $ATTACH_METHODS; do
		trace -b call --by arg0 --attach "$method" -- "$TARGETS/sdt_user"
		expect_counts "sdt:call[0]=10 sdt:call[1]=10 sdt:call[2]=10"
	done
}

# bats test_tags=tools
@test "semaphores in a page that lld maps twice are raised before the first call" {
	gcc -O2 -fuse-ld=lld -o shadowed "$ROOT/tests/targets/sdt_user.c"
	trace -b call -- ./shadowed
	expect_totals count=30
}

# bats test_tags=x86
@test "every operand form is read, or reported as unreadable" {
	run trace -b 'form:*' --by arg0 -- "$TARGETS/operand_forms"
	expect_contains "$output" "arg0 of form:vector is unreadable"
	expect_equal "$(totals 'map(select(.count == 1) | "\(.span[5:])=\(.["label"])") | join(" ")')" \
		"absolute=30 after_symbol=30 ambiguous=(unreadable) bad_address=(unreadable) before_symbol=-20 constant=-1 displaced=30 displaced_indexed=40 half=2021719681 high_byte=254 indexed=-20 low_byte=-5 stack=77 symbol=10 vector=(unreadable) whole=5124095574343297 word=-383"
}

# bats test_tags=x86
@test "names with dashes pair, and longer no-ops are sites" {
	for method in $ATTACH_METHODS; do
		expect_unharmed trace -b order,five,ten,five_on_edge --attach "$method" -- "$TARGETS/foreign_notes"
		# Older kernels take no probe on a 10-byte no-op, and some would turn one of 5 bytes into a call.
		if [ "$(of gap length)" = 0 ]; then
			expect_counts "other:order=100 other:five=100 other:ten=100 other:five_on_edge=100"
		elif grep -q 'red zone' out.json; then
			expect_counts other:order=100
			expect_gaps "foreign_notes other:five|foreign_notes other:five_on_edge|foreign_notes other:ten"
		else
			expect_counts "other:order=100 other:five=100 other:five_on_edge=100"
			expect_gaps "foreign_notes other:ten"
		fi
	done
}

# Verifiers differ severalfold in what they follow, so passing on this one is not enough.
@test "the programs for any probe, with labels and slow calls, take under half of what the verifier allows" {
	# A script may start any program, so nothing is left out.
	attach out.json --engine kernel -b lazy --by arg0 --slow 1s -- sh -c 'exec "$0" forever' "$WORKLOAD"
	most=$(awk '$1 == "verified_insns:" { print $2 }' "/proc/$TRACER"/fdinfo/* | sort -n | tail -n 1)
	((most > 1000 && most < 500000)) || fail "$most instructions"
}

# bats test_tags=x86
@test "a site that cannot be probed is a gap" {
	trace -b moved -- "$TARGETS/foreign_notes"
	expect_counts other:moved=100
	expect_gaps "foreign_notes other:moved"
	trace -b ten_on_edge -- "$TARGETS/foreign_notes"
	expect_equal "$(($(totals '.[0].count') + 100 * $(of gap length)))" 100
}

# bats test_tags=x86
@test "a 16-byte argument gives its low half, with a warning" {
	run -0 trace -b wide --by arg0 -- "$TARGETS/foreign_notes"
	expect_contains "$output" "only the low 8"
	expect_counts "other:wide[3]=100"
}

# bats test_tags=x86
@test "an unreadable argument never stops plain timing" {
	run trace -b vector,ambiguous -- "$TARGETS/operand_forms"
	expect_equal "$output" ""
	expect_totals count=2
}

@test "a target in other mount, PID and user namespaces is traced from outside" {
	private_copy "$WORKLOAD"
	start inside.log unshare --user --map-root-user --mount --pid --fork --mount-proc --kill-child sh -c \
		'mkdir hidden && mount -t tmpfs none hidden && mv "$0" hidden && exec "hidden/$0" --gate gate threads 3 100' "$NAME"
	eventually grep -q ready inside.log
	attach out.json -n "$NAME" -b work --by pid
	inner=$(pgrep -x "$NAME")
	touch gate
	wait "$TRACER"
	expect_equal "$(totals 'map(select(.span == "w:work" and .count > 0) | [.["label"], .count])')" "[[\"$inner\",300]]"
}

@test "inside a user namespace the agent works, and the kernel engine says why it cannot" {
	RUN_AS=(unshare --user --map-root-user --mount --pid --fork --mount-proc)
	ENGINE=auto trace -b work -- "$WORKLOAD" threads 2 50
	expect_totals count=100
	expect_error 1 "user namespace" --engine kernel -b work -- "$WORKLOAD" calls 1
}

# bats test_tags=tools
@test "a static musl program is timed by its probes and by its functions" {
	musl-gcc -static -O2 -D_GNU_SOURCE -I"$ROOT/include" -o musl "$ROOT/tests/targets/slow.c"
	ENGINE=auto trace -b request -f request --slow 100ms -- ./musl many
	expect_counts "fn:request=12 s:request=12"
	expect_equal "$(jq -sc 'map(select(.type == "slow") | .args[0])' out.json)" "[200,200]"
}

@test "a function of a running process is timed on all its threads" {
	private_copy "$TARGETS/slow"
	attach out.json -n "./$NAME" -f request
	"./$NAME" many
	interrupt "$TRACER"
	expect_totals count=12
	expect_equal "$(totals '.[0].min_ns >= 20e6')" true
}
