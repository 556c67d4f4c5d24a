# What the tests of --listen share.

load "$(dirname "${BASH_SOURCE[0]}")/helpers"

# serve LOG ARGUMENTS...: starts a daemon on a free port, and sets $DAEMON and $URL.
serve() {
	start "$1" "${RUN_AS[@]}" "$RUST_PERF" --listen 0 "${@:2}"
	DAEMON=$PID
	eventually grep -q serving "$1" || fail "$(cat "$1")"
	URL=$(grep -o 'http://.*' "$1")
	curl -fso /dev/null "$URL"
}

# metric NAME: the sum of its series.
metric() {
	curl -fs "$URL" | awk -v name="$1" 'index($0, name) == 1 { sum += $NF } END { print sum + 0 }'
}

metric_is() {
	[ "$(metric "$1")" = "$2" ]
}

# run_attached PROGRAM CALLS: lets it make its calls once the daemon has it.
run_attached() {
	rm -f gate
	eventually metric_is rust_perf_attached_processes 0
	start service.log "$1" "$2" gate
	eventually metric_is rust_perf_attached_processes 1
	touch gate
	wait "$PID"
}

# deploy PATH FLAGS...: a new build takes the path.
deploy() {
	gcc "${@:2}" -I"$ROOT/include" -o "$1.new" "$ROOT/tests/targets/service.c"
	mv "$1.new" "$1"
}
