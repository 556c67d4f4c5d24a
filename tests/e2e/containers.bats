#!/usr/bin/env bats
# One file under several names and mounts is attached once, and two files are never taken for one.

ENGINE=kernel
load ../container_helpers

COUNT=rust_perf_span_duration_seconds_count

# expect_calls COUNT ARGUMENTS...: attaches, opens the gate, and waits for the run's end.
expect_calls() {
	rm -f out.json
	attach out.json "${@:2}"
	touch gate
	wait "$TRACER"
	rm gate
	expect_totals "count=$1"
	expect_gaps ""
}

@test "replicas of one image are each counted once" {
	make_image "$WORKLOAD"
	for method in $ATTACH_METHODS; do
		for replica in a b c; do start_replica $replica : --gate gate calls 100; done
		expect_calls 300 -n "$NAME" -b work --attach "$method"
	done
}

@test "a library that replicas share is counted once in each, also if --lib names it" {
	make_image "$TARGETS/library_user"
	for method in $ATTACH_METHODS; do
		for replica in a b c; do start_replica $replica : 100 gate; done
		expect_calls 300 -n "$NAME" -b call --lib image/libtarget.so --attach "$method"
	done
}

@test "-n PATH of the image's file covers its replicas, with their libraries" {
	make_image "$TARGETS/library_user"
	for replica in a b; do start_replica $replica : 100 gate; done
	attach out.json -n "image/$NAME" -b call --lib image/libtarget.so
	touch gate
	wait "${STARTED[0]}" "${STARTED[1]}"
	interrupt "$TRACER"
	expect_totals count=200
}

@test "a replica with a copied-up file is counted beside the others" {
	make_image "$WORKLOAD"
	start_replica a : --gate gate calls 1
	start_replica b "chmod g+w $NAME" --gate gate calls 20
	start_replica c : --gate gate calls 300
	expect_calls 321 -n "$NAME" -b work
}

@test "a file that is copied up while it runs is reached through another replica, or is a gap" {
	make_image "$WORKLOAD"
	start_replica a : --gate gate calls 1
	chmod g+w "/proc/$PID/cwd/a/root/$NAME"
	start_replica b : --gate gate calls 20
	expect_calls 21 -n "$NAME" -b work

	start_replica c : --gate gate calls 1
	chmod g+w "/proc/$PID/cwd/c/root/$NAME"
	attach out.json -p "$PID" -b work -d 0.1
	wait "$TRACER"
	expect_gaps "$NAME -"
	expect_contains "$(cat out.json.log)" "copied the file up"
}

@test "a hard link or a bind mount is counted once, and only under the name that was asked for" {
	private_copy "$WORKLOAD"
	mkdir linked bound
	ln "$NAME" linked
	ln "$NAME" "other$NAME"
	touch "bound/$NAME"
	start_gated "./$NAME" calls 1
	start_gated "linked/$NAME" calls 20
	start bound.log unshare --mount sh -c 'mount --bind "$0" "bound/$0" && exec "bound/$0" --gate gate calls 300' "$NAME"
	eventually grep -q ready bound.log
	start_gated "./other$NAME" calls 4000
	expect_calls 321 -n "$NAME" -b work
}

# bats test_tags=tools
@test "a restarted replica counts once under --listen, and files that nobody runs are let go" {
	make_image "$WORKLOAD"
	touch open
	for method in $ATTACH_METHODS; do
		start_replica a : --gate gate calls 1
		first=$PID
		serve daemon.log -n "$NAME" -b work --attach "$method"
		for _ in 1 2 3; do
			start_replica b : --gate open calls 100
			wait "$PID"
		done
		touch gate
		wait "$first"
		rm gate
		expect_equal "$(metric $COUNT) $(metric rust_perf_gaps_total)" "301 0"
		eventually has_let_go "$DAEMON"

		start_replica a : --gate gate calls 20
		eventually metric_is rust_perf_attached_processes 1
		touch gate
		wait "$PID"
		rm gate
		expect_equal "$(metric $COUNT) $(metric rust_perf_gaps_total)" "321 1"
		interrupt "$DAEMON"
	done
}
