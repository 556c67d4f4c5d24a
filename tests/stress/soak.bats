#!/usr/bin/env bats
# Ten minutes of a daemon's life.

ENGINE=kernel
load ../daemon_helpers

# Kilobytes of its own, without code that is paged in late; and open descriptors.
footprint() {
	echo "$(awk '/^RssAnon/ { print $2 }' "/proc/$DAEMON/status") $(find "/proc/$DAEMON/fd" -mindepth 1 | wc -l)"
}

@test "memory and descriptors stay flat through 100 restarts, half of them redeploys" {
	deploy shop -O2
	serve daemon.log -n ./shop -b '*' --by label
	for round in $(seq 100); do
		[ $((round % 2)) = 1 ] || deploy shop -O$((round % 3))
		run_attached ./shop 100
		for _ in $(seq 11); do sleep "${SOAK_PAUSE:-0.5}" && curl -fso /dev/null "$URL"; done
		[ "$round" != 10 ] || read -r early_kb early_descriptors < <(footprint)
	done
	read -r kb descriptors < <(footprint)
	echo "# after 10 restarts: $early_kb KB, $early_descriptors descriptors; after 100: $kb KB, $descriptors" >&3
	expect_equal "$(metric rust_perf_span_duration_seconds_count) $descriptors" "10000 $early_descriptors"
	[ "$kb" -le $((early_kb + 256)) ]
}
