#!/usr/bin/env bats
# A process lives on when its main thread goes.

ENGINE=kernel
load ../helpers

prepare() {
	cp "$TARGETS/libtarget.so" .
	private_copy "$TARGETS/leaver"
}

# begin MODE -p|-n METHOD: attaches, and has the first calls made.
begin() {
	rm -f first second out.json
	start target.log "./$NAME" "$1"
	eventually grep -q "waiting for first" target.log
	[[ $1 != early && $1 != relay ]] || eventually grep -q zombie "/proc/$PID/status"
	attach out.json "$2" "$([ "$2" = -p ] && echo "$PID" || echo "$NAME")" -b work,call --attach "$3" -v
	touch first
	eventually grep -q "waiting for second" target.log
}

end() {
	touch second
	wait "$TRACER"
}

@test "a process whose main thread has left is found, with its libraries" {
	prepare
	for method in $ATTACH_METHODS; do
		for how in -p -n; do
			begin early $how "$method"
			end
			expect_counts "leaver:work=200 lib:call=200"
			expect_gaps ""
		done
	done
}

@test "no call is missed while the main thread leaves" {
	prepare
	for method in $ATTACH_METHODS; do
		for run in "late -p" "raw -n"; do
			begin "${run% *}" "${run#* }" "$method"
			end
			expect_totals count=400
			expect_gaps ""
		done
	done
}

@test "the probes pass from thread to thread, and what may be missed then is a gap" {
	prepare
	begin relay -p perf
	eventually sh -c '[ "$(grep -c "another thread" out.json)" = 2 ]'
	end
	expect_counts "leaver:work=200 lib:call=200"
}

@test "with threads that come and go after the main one, each call counts or a gap says so" {
	prepare
	for method in $ATTACH_METHODS; do
		begin chain -p "$method"
		end
		if [ "$method" != multi ]; then
			grep -q "another thread" out.json
		elif ! grep -q "another thread" out.json; then
			expect_counts "leaver:work=1000 lib:call=1000"
		fi
	done
}

@test "a process is followed through the exec of another thread" {
	prepare
	for method in $ATTACH_METHODS; do
		begin exec -p "$method"
		eventually sh -c '[ "$(grep -c "first calls may be missed" out.json)" = 2 ]'
		end
		# The library's constructor makes one call, which may or may not come too early.
		expect_equal "$(totals '[.[0].count, (.[1].count | . == 200 or . == 201)]')" "[200,true]"
	done
}
