# What the tests of attaching in process share.

load "$(dirname "${BASH_SOURCE[0]}")/trace_helpers"

PATIENT=$TARGETS/patient

# Yama may keep others from attaching.
needs_ptrace() {
	[ "$(cat /proc/sys/kernel/yama/ptrace_scope 2>/dev/null || echo 0)" = 0 ] || needs_root
}

needs_preloading() {
	grep -q ld-linux <(head -c 1000 "$RUST_PERF") || skip "the fault is preloaded, and this rust_perf is static"
}

# admit SCENE...: starts a private copy of $PATIENT under LAUNCHER, and sets $TARGET.
admit() {
	private_copy "$PATIENT"
	rm -f stop stop.go
	start target.log "${LAUNCHER[@]}" "./$NAME" "$SCRATCH/stop" "$@"
	TARGET=$PID
	eventually grep -q ready target.log
}

# visit ARGUMENTS...: attaches for a moment.
visit() {
	"${RUN_AS[@]}" "$RUST_PERF" --engine inproc -p "$TARGET" -d 0.02 --format json -o out.json "$@"
}

# step_all THREADS: lets the gated ones make their steps.
step_all() {
	touch stop.go
	eventually awk -v wanted="$1" '/stepped/ { seen++ } END { exit seen != wanted }' target.log
}

# The target ends, and has found nothing wrong.
expect_healthy() {
	touch stop
	wait "$TARGET" || true
	[[ $(tail -n 1 target.log) == "right "*" ${1:-free}" ]] || fail "$(cat target.log)"
}

# A checksum of all code that a process has mapped from files, and of its vDSO.
code_sum() {
	code_sum_of "$@" <"/proc/${1:-$TARGET}/maps"
}

# The same for some lines of its maps.
code_sum_of() {
	local range
	awk '$2 ~ /x/ && $6 ~ /^(\/|\[vdso)/ { print $1 }' | while read -r range; do
		dd if="/proc/${1:-$TARGET}/mem" bs=64K iflag=skip_bytes,count_bytes skip=$((16#${range%-*})) count=$((16#${range#*-} - 16#${range%-*})) status=none 2>/dev/null
	done | cksum
}

# Its mappings without their addresses, and its descriptors.
footprint() {
	echo "$(wc -l <"/proc/$TARGET/maps") $(grep VmSize "/proc/$TARGET/status") $(grep -c counts "/proc/$TARGET/maps")"
}

# expect_exact_under_load ECHO_PROGRAM: attaches to it again and again, while a client keeps it busy.
expect_exact_under_load() {
	local port load
	private_copy "$1"
	start server.log "./$NAME"
	TARGET=$PID
	eventually test -s server.log
	port=$(cat server.log)
	start load.log "$1" "$port" load 1000000000 stop
	load=$PID
	for _ in 1 2 3 4 5; do
		rm -f out.json
		attach out.json --engine inproc -p "$TARGET" -b request -f echo::answer_counted --by label
		"$1" "$port" counted 2000 never
		interrupt "$TRACER"
		expect_equal "$(totals 'map(select(.["label"] == "counted" or .span == "fn:echo::answer_counted").count) | map(select(. > 0))')" "[2000,2000]"
		expect_equal "$(totals 'map(select(.["label"] == "load").count > 0)') $(totals 'map(.dropped) | add')" "[true] 0"
		visit -f 'tokio::*'
		expect_equal "$(totals 'map(.count) | add > 0')" true
	done
	touch stop
	wait "$load"
	expect_equal "$(cat load.log)" "no request failed"
}

# unsettle SCENE...: starts a private copy of restless, and sets $TARGET.
unsettle() {
	private_copy "$TARGETS/restless"
	start target.log "./$NAME" "$@"
	TARGET=$PID
	eventually grep -q ready target.log
}
