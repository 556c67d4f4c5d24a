# What the bats files share. Each test runs in an empty directory that any user may enter.

bats_require_minimum_version 1.5.0
ROOT=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
export BUILD=${BUILD:-$ROOT/build}
RUST_PERF=${RUST_PERF:-$BUILD/rust_perf}
TARGETS=$BUILD/targets
WORKLOAD=$TARGETS/workload
NOBODY=(setpriv --reuid=65534 --regid=65534 --clear-groups)
# Before Linux 6.10 uprobe_multi may be missing or faulty, and auto must fall back.
ATTACH_METHODS="auto perf"
if printf '6.10\n%s\n' "$(uname -r)" | sort -CV; then ATTACH_METHODS="multi perf"; fi

setup() {
	SCRATCH=$(mktemp -d /tmp/rust_perf-test.XXXXXX)
	chmod 777 "$SCRATCH"
	cd "$SCRATCH" || return
	STARTED=()
	unset SUDO_UID SUDO_GID
	[ "${ENGINE:-}" != kernel ] || needs_root
}

teardown() {
	local pid
	# Only jobs that are still ours: the id of one that was waited for may be in new use.
	for pid in "${STARTED[@]}"; do
		if jobs -p | grep -qx "$pid"; then
			kill -KILL "$pid" 2>/dev/null || true
			wait "$pid" 2>/dev/null || true
		fi
	done
	cd /
	# A test that failed may have left a command waiting for a file that will never come.
	find /proc/[0-9]*/cwd -maxdepth 0 \( -lname "${SCRATCH:?}" -o -lname "$SCRATCH/*" \) 2>/dev/null |
		cut -d / -f 3 | xargs -r kill -KILL 2>/dev/null || true
	rm -rf "$SCRATCH"
}

needs_root() {
	[ "$(id -u)" = 0 ] || skip "needs root: run sudo make test"
}

# Runs a command without privileges, whoever runs the tests.
unprivileged() {
	if [ "$(id -u)" = 0 ]; then "${NOBODY[@]}" "$@"; else "$@"; fi
}

fail() {
	printf '%s\n' "$@" >&2
	return 1
}

expect_equal() {
	[ "$1" = "$2" ] || fail "expected: $2" "     got: $1"
}

expect_contains() {
	[[ $1 == *"$2"* ]] || fail "expected to find: $2" "in: $1"
}

# expect_error STATUS TEXT ARGUMENTS...: rust_perf fails with a cause and a remedy, and no results.
expect_error() {
	local wanted_status=$1 text=$2
	shift 2
	run --separate-stderr "${RUN_AS[@]}" "$RUST_PERF" "$@"
	expect_contains "$stderr" "$text"
	expect_equal "$status" "$wanted_status"
	expect_equal "$output" ""
	expect_equal "${#stderr_lines[@]}" 2
	[[ ${stderr_lines[0]} == "rust_perf: "* && ${stderr_lines[1]} == "  "?* ]]
}

eventually() {
	local deadline=$((SECONDS + ${PATIENCE_SECONDS:-60}))
	while [ $SECONDS -lt $deadline ]; do
		if "$@" 2>/dev/null; then return 0; fi
		sleep 0.01
	done
	fail "never came true: $*"
}

# start LOG COMMAND...: in the background, with its id in $PID.
start() {
	local log=$1
	shift
	# Else a caller could read an earlier command's lines, before the new one has opened it.
	: >"$log"
	"$@" >"$log" 2>&1 3>&- &
	PID=$!
	STARTED+=("$PID")
}

# Copies a program to a name that no other process has, and sets $NAME.
private_copy() {
	NAME=${2:-t}$RANDOM$RANDOM
	cp "$1" "$NAME"
}

# start_gated PROGRAM ARGUMENTS...: a workload that begins when the file "gate" appears.
start_gated() {
	local log=gated${#STARTED[@]}.log
	start "$log" "$1" --gate "$SCRATCH/gate" "${@:2}"
	eventually grep -q ready "$log"
}

# attach JSON ARGUMENTS...: starts rust_perf, waits until it is live, and sets $TRACER.
attach() {
	local json=$1
	shift
	start "$json.log" "${RUN_AS[@]}" "$RUST_PERF" --format json -o "$json" "$@"
	TRACER=$PID
	eventually grep -q '"start"' "$json" || fail "$(cat "$json.log")"
}

interrupt() {
	kill -INT "$1"
	wait "$1"
}

# Runs rust_perf with the engine under test, into out.json.
trace() {
	"${RUN_AS[@]}" "$RUST_PERF" --engine "${ENGINE:-auto}" --format json -o out.json "$@"
}

# of TYPE JQ_FILTER [FILE]: applies the filter to the array of that type's objects.
of() {
	jq -sc "map(select(.type == \"$1\")) | $2" "${3:-out.json}"
}

# totals JQ_FILTER [FILE]: the same for the totals, of which there must be some.
totals() {
	jq -csr "map(select(.type == \"total\")) | if . == [] then \"no totals\" else $1 end" "${2:-out.json}"
}

# expect_unharmed COMMAND... -- PROGRAM...: the command runs the program, to the same output and
# exit status as it has untraced.
expect_unharmed() {
	local at=1 plain traced
	while [ "${!at}" != -- ]; do at=$((at + 1)); done
	plain=$("${@:at+1}" && echo "status 0" || echo "status $?")
	traced=$("$@" && echo "status 0" || echo "status $?")
	expect_equal "$traced" "$plain"
}

# expect_totals "count=5 unmatched=1" [FILE]: over all spans. What is not named must be 0.
expect_totals() {
	local file=${2:-out.json}
	expect_equal "$(totals '. as $all | ["count", "in_flight", "unmatched", "abandoned", "filtered",
		"dropped"] | map(. as $field | $all | map(.[$field]) | add | select(. != 0) |
		"\($field)=\(.)") | join(" ")' "$file")" "$1"
	expect_equal "$(jq -s 'def sums(kind): map(select(.type == kind)) | [(map(.count) | add),
		(map(.sum_ns) | add), (map(.buckets[][2]) | add), (map(.unmatched) | add),
		(map(.abandoned) | add), (map(.dropped) | add)]; sums("interval") == sums("total")' \
		"$file")" true
}

# expect_gaps "PATH_NAME SPAN|..." [FILE]: the places of the gaps, with "-" for what is unknown.
expect_gaps() {
	expect_equal "$(of gap 'map("\(.path // "-" | split("/")[-1]) \(.span // "-")") | unique | join("|")' "${2:-}")" "\"$1\"" ||
		fail "$(of gap '.[]' "${2:-}")"
}

# expect_counts "w:a=1 w:b[label]=2" [FILE]
expect_counts() {
	expect_equal "$(totals 'map(select(.count > 0) | .span +
		(if .["label"] then "[\(.["label"])]" else "" end) + "=\(.count)") | join(" ")' \
		"${2:-out.json}")" "$1"
}
