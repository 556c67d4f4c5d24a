# -f '*' in process, on a running program of 200,000 functions.
# shellcheck shell=bash

functions=${FUNCTIONS:-200000}
cd "$scratch" || exit
awk -v count="$functions" -v machine="$(uname -m)" -f "$here/large.awk" |
	cc -O2 -o large "$here/large.c" -x assembler -

ms_since() { awk -v start="$1" -v now="$EPOCHREALTIME" 'BEGIN { print (now - start) * 1000 }'; }

# The program is new in each round, since an attach leaves memory behind that the next would use.
attaching() {
	local program timer start status=0
	rm -f large.log tracer.log
	./large >large.log &
	program=$!
	until grep -qs ready large.log; do sleep 0.005; done

	start=$EPOCHREALTIME
	/usr/bin/time -f %M -o rss "$rust_perf" --engine inproc -p $program -f '*' --summary >tracer.log 2>&1 &
	timer=$!
	while kill -0 $timer 2>/dev/null && ! grep -qs ^Tracing tracer.log; do sleep 0.005; done
	ms_since "$start"

	sleep 1
	start=$EPOCHREALTIME
	kill -INT "$(pgrep -P $timer)" && wait $timer || status=$?
	ms_since "$start" >>detaching.samples
	awk '{ print $1 / 1024 }' rss >>memory.samples

	kill $program
	if [ $status != 0 ] || ! grep -qE '^ +[1-9].* fn:crate_' tracer.log; then
		echo "bench: rust_perf counted no call of the large program: $(tail -n 5 tracer.log)" >&2
		return 1
	fi
}

measure attaching
constant three_seconds 3000
constant two_hundred 200
compare "$functions functions: until calls are counted / 3 s" ms attaching three_seconds 1
compare "from Ctrl-C to the exit / 3 s" ms detaching three_seconds 1
compare "rust_perf's peak RSS / 200 MB" MB memory two_hundred 1
