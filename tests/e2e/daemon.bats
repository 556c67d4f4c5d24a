#!/usr/bin/env bats
# Serving metrics.

load ../daemon_helpers

COUNT=rust_perf_span_duration_seconds_count

setup_file() {
	needs_root
}

descriptors() {
	find "/proc/$DAEMON/fd" -mindepth 1 | wc -l
}

# bats test_tags=tools
@test "the daemon waits for its target, and follows restarts and redeploys" {
	name=shop$RANDOM$RANDOM
	for target in "$name" "./$name"; do
		serve daemon.log -n "$target" -b '*'
		expect_contains "$URL" http://127.0.0.1:
		deploy "$name" -O0
		run_attached "./$name" 20
		run_attached "./$name" 10
		deploy "$name" -O2
		run_attached "./$name" 30
		expect_equal "$(metric "$COUNT"'{provider="shop",span="order"}')" 60
		interrupt "$DAEMON"
		rm "$name"
	done
}

# bats test_tags=tools
@test "buckets can be given, and labels stay text" {
	deploy shop -O2
	serve daemon.log -n ./shop -b order --by label --buckets 500us,0.009,1h
	run_attached ./shop 10
	run -0 curl -fs "$URL"
	labels='provider="shop",span="order",label="</script><img src=x onerror=\"alert(1)\">\\\\x0a"'
	expect_equal "$(grep -F "_bucket{$labels" <<<"$output" | sed 's/.*le=//' | xargs)" "0.0005} 0 0.009} 0 3600} 1 +Inf} 1"
	expect_error 2 "must rise" -n ./shop -b order --listen 0 --buckets 2,1
	expect_error 2 "no valid port" -n ./shop -b order --listen 99999
	port=${URL##*:}
	expect_error 1 "in use" -n ./shop -b order --listen "${port%/*}"
}

# bats test_tags=tools
@test "different labels are different series" {
	cp "$WORKLOAD" texts
	serve daemon.log -n ./texts -b text --by str:arg0
	./texts texts '' '(empty)' '\x28empty)' $'a\n' 'a\x0a'
	expect_equal "$(curl -fs "$URL" | grep "^$COUNT.* 1$" | sort -u | wc -l)" 5
}

# bats test_tags=tools
@test "idle, oversized and wrong requests hit their limits, and a scrape still gets through" {
	deploy shop -O2
	serve daemon.log -n ./shop -b order
	port=${URL##*:} before=$(descriptors)
	for _ in $(seq 200); do
		exec {idle}<>"/dev/tcp/127.0.0.1/${port%/*}"
		printf 'GET /metr' >&"$idle"
	done
	run_attached ./shop 10
	expect_equal "$(metric $COUNT)" 10
	[ "$(descriptors)" -le $((before + 70)) ]
	status_of() { curl -so /dev/null -w '%{http_code}' "$@"; }
	expect_equal "$(status_of -H "X: $(printf '%030000d' 0)" "$URL") $(status_of -d x "$URL") $(status_of "${URL}x")" "431 405 404"
}

run_as_the_unit() {
	capabilities=$(sed -n 's/^AmbientCapabilities=//p' "$ROOT/contrib/rust_perf@.service" | sed 's/CAP_/+/g; s/ /,/g; s/.*/\L&/')
	RUN_AS=("$TARGETS/deny" openat2 "${NOBODY[@]}" --inh-caps "$capabilities" --ambient-caps "$capabilities")
}

# bats test_tags=tools
@test "the systemd unit sees the probes of a library" {
	run_as_the_unit
	cp "$TARGETS/libtarget.so" .
	private_copy "$TARGETS/library_user"
	start service.log "./$NAME" 10 gate
	eventually grep -q ready service.log
	service=$PID
	serve daemon.log -n "$NAME" -b '*'
	touch gate
	wait "$service"
	expect_equal "$(metric $COUNT) $(metric rust_perf_gaps_total)" "10 0" || fail "$(cat daemon.log)" "$(curl -sS "$URL")"
}

# bats test_tags=tools
@test "the capabilities of the systemd unit are enough for another user's service" {
	run_as_the_unit
	name=shop$RANDOM$RANDOM
	deploy "$name" -O2
	chmod 700 "$name"
	serve daemon.log -n "$name" -b '*'
	run_attached "./$name" 10
	expect_equal "$(metric $COUNT)" 10
}

# bats test_tags=tools
@test "a span that the later target lacks gets a warning" {
	serve daemon.log -n ./shop -b ordre
	deploy shop -O2
	start service.log ./shop 1 gate
	eventually grep -q 'did you mean "order"' daemon.log
}
