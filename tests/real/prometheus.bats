#!/usr/bin/env bats
# A fleet of two, under Debian's Prometheus.

ENGINE=kernel
load ../container_helpers

# query EXPRESSION: the values of its results.
query() {
	curl -fsG "http://$PROMETHEUS/api/v1/query" --data-urlencode "query=$1" | jq -r '.data.result[].value[1]'
}

query_is() {
	[ "$(query "$1")" = "$2" ]
}

has_data() {
	query "$1" | grep -qv NaN
}

start_prometheus() {
	cp "$ROOT/contrib/alerts.yml" .
	{
		printf 'global:\n  evaluation_interval: 200ms\n'
		sed "s/15s/200ms/; s/\"127.0.0.1:9464\"/$1/" "$ROOT/contrib/prometheus.yml"
	} >prometheus.yml
	start prometheus.log prometheus --config.file prometheus.yml --storage.tsdb.path data --web.listen-address 127.0.0.1:0
	eventually grep -q 'msg="Listening on"' prometheus.log
	PROMETHEUS=$(sed -n 's/.*msg="Listening on" address=//p' prometheus.log)
}

@test "Prometheus adds up two daemons across a redeploy, and every query in contrib has data" {
	promtool check config "$ROOT/contrib/prometheus.yml"
	deploy east -O2
	deploy west -O2
	serve east.log -n ./east -b '*' --by label
	east=$URL
	serve west.log -n ./west -b '*' --by label
	west=$URL
	start_prometheus "$(printf '"%s",' "$east" "$west" | sed 's|http://||g; s|/metrics||g')"
	eventually query_is 'sum(up)' 2
	URL=$east run_attached ./east 300
	URL=$west run_attached ./west 200
	deploy west -O0
	URL=$west run_attached ./west 500
	eventually query_is 'sum(rust_perf_span_duration_seconds_count)' 1000
	expect_equal "$(curl -fs "$west" | promtool check metrics 2>&1)" ""

	# Within a factor of two of what the daemons' own fine buckets say.
	interrupt "$DAEMON"
	ms=$(sed -n 's/^interval: count 630,.* p50 \([0-9.]*\) ms.*/\1/p' west.log)
	eventually query_is 'sum(up)' 1
	estimate=$(query 'histogram_quantile(0.5, sum by (le) (last_over_time(rust_perf_span_duration_seconds_bucket{label="quick"}[1m])))')
	expect_equal "$(jq -n "1000 * $estimate / $ms | . >= 0.5 and . <= 2")" true

	{
		jq -r '.panels[].targets[].expr' "$ROOT/contrib/grafana-dashboard.json" | sed 's/$provider\|$span/.*/g; s/$__rate_interval/1m/'
		sed -n 's/^ *expr: //p' alerts.yml | sed 's/ [<>] [0-9.]*$//'
	} >queries
	expect_equal "$(wc -l <queries)" 19
	while read -r expression; do eventually has_data "$expression"; done <queries
}

@test "two replicas of one image add up exactly, across a restart" {
	make_image "$TARGETS/service"
	start_replica east : 300 east.gate
	east=$PID
	start_replica west : 200 west.gate
	west=$PID
	serve daemon.log -n "$NAME" -b '*' --by pid
	start_prometheus "\"$(sed 's|http://||; s|/metrics||' <<<"$URL")\""
	eventually query_is rust_perf_attached_processes 2
	touch west.gate
	wait "$west"
	start_replica west : 500 west.gate
	wait "$PID"
	touch east.gate
	wait "$east"
	eventually query_is rust_perf_attached_processes 0
	expect_equal "$(query 'sort(rust_perf_span_duration_seconds_count > 0)' | xargs) $(query rust_perf_gaps_total)" "200 300 500 0"
}
