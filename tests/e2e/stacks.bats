#!/usr/bin/env bats
# The stacks of code with no .eh_frame, of a JIT's code, and of programs that are gone.
# bats file_tags=tools

load ../trace_helpers

setup_file() {
	[ "$(id -u)" = 0 ] || [ "$(cat /proc/sys/kernel/perf_event_paranoid)" -le 2 ] || needs_root
	cd "$BATS_FILE_TMPDIR" || return
	cc -I "$ROOT/include" -o jit "$ROOT/tests/targets/jit.c"
	cc -I "$ROOT/include" -no-pie -o first "$ROOT/tests/targets/departing.c"
	cc -I "$ROOT/include" -no-pie -DCALLER=other_caller -o other "$ROOT/tests/targets/departing.c"
}

# stacks_to REGEX: the different stacks that have a match, up to its end.
stacks_to() {
	"$RUST_PERF" dump --flame-graph | grep -oE "^.*$1" | sort -u
}

@test ".debug_frame is read in each form, and without it no caller is made up" {
	[ "$(uname -m)" = x86_64 ] || skip "needs x86-64"
	cc -g -fno-asynchronous-unwind-tables -o plain "$ROOT/tests/targets/hidden_frame.c"
	for form in zlib zlib-gnu zstd; do objcopy --compress-debug-sections=$form plain $form; done
	objcopy --only-keep-debug zlib apart.debug
	objcopy --strip-debug --add-gnu-debuglink apart.debug plain apart
	for program in plain zlib zlib-gnu zstd apart; do
		"$RUST_PERF" sample ./$program
		expect_equal "$program $(stacks_to ';spin' | sed 's/^_start;.*;main;/main;/')" "$program main;caller;spin"
	done
	rm apart.debug
	"$RUST_PERF" sample ./apart
	expect_equal "$(stacks_to ';spin')" "[cut short];spin"
	# libc calls main through a pointer, which could have led to spin too.
	sed '/cfi_sections/s/".*"/""/; s/\.cfi_[a-z_]*\( %rdx\)\?//' "$ROOT/tests/targets/hidden_frame.c" | cc -o bare -xc -
	"$RUST_PERF" sample ./bare from-main
	expect_equal "$(stacks_to ';spin' | sed 's/^_start;.*;main;/main;/')" "main;spin"
}

@test "musl's stacks are whole with no unwind table: in a thread, a handler and a function with no return" {
	[ "$(uname -m)" = x86_64 ] || skip "needs x86-64"
	musl-gcc -O2 -fno-asynchronous-unwind-tables -o dynamic "$ROOT/tests/targets/tableless.c"
	"$RUST_PERF" sample --hz 4999 ./dynamic
	expect_equal "$(stacks_to ';use_libc' | sed -E 's/.*;(main|in_thread);/\1;/; s/raise;.*;in_h/raise;in_h/' | sort -u | xargs)" \
		"in_thread;use_libc main;raise;in_handler;use_libc main;to_the_end;use_libc"
	expect_equal "$(stacks_to ';use_libc' | grep -c 'cut short')" 0
}

@test "a JIT's code has the name that its perf map had for it then, or gets later" {
	start log "$RUST_PERF" sample -- sh -c 'echo $$ >pid; exec "$0" twice' "$BATS_FILE_TMPDIR/jit"
	eventually eval 'stacks_to ";first name;called_back" | grep -q .'
	touch gate
	wait "$PID"
	rm "/tmp/perf-$(cat pid).map"
	expect_equal "$(stacks_to ';called_back' | sed 's/^_start;.*;main;//' | paste -sd '|')" \
		"first name;called_back|second name;called_back"
	"$RUST_PERF" sample -- sh -c 'echo $$ >pid; exec "$0" late' "$BATS_FILE_TMPDIR/jit"
	rm "/tmp/perf-$(cat pid).map"
	expect_equal "$(stacks_to ';called_back' | sed 's/^_start;.*;main;//')" "second name;called_back"
}

@test "slow calls keep their stacks before and after an exec, and in a child that ends at once" {
	needs_root
	cp "$BATS_FILE_TMPDIR"/{first,other} .
	callers='sort_by(.time) | map(if .is_stack_cut then "cut" else .stack[0] end) | join(" ")'
	ENGINE=inproc trace -b call --slow 10ms --no-samples -- ./first fork ./other exec ./first exit
	expect_equal "$(of slow "$callers")" '"first_caller other_caller first_caller"'
	ENGINE=kernel trace -b call --slow 10ms -- ./first exec ./first exec ./first exec /bin/true
	expect_equal "$(of slow "$callers")" '"first_caller first_caller first_caller"'
}

@test "a replaced library keeps its exported names and its callers with no root" {
	needs_root
	cp "$RUST_PERF" "$TARGETS/sampled" "$(cc -print-file-name=libc.so.6)" .
	start target.log "${NOBODY[@]}" env LD_LIBRARY_PATH=. ./sampled forever
	eventually grep -q "$PWD/libc.so.6" "/proc/$PID/maps"
	rm libc.so.6
	cp "$(cc -print-file-name=libm.so.6)" libc.so.6
	unprivileged ./rust_perf sample -p "$PID" --wall -d 0.2 2>messages
	expect_equal "$(stacks_to ';main;' | cut -d ';' -f 1,2,4-)" "_start;__libc_start_main;main;"
	expect_contains "$(cat messages)" "libc.so.6 was replaced or deleted, so its functions have names only if"
	expect_equal "$(grep -c restart messages)" 0
}
