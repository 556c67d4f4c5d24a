#!/usr/bin/env bats
# The agent needs nothing from its host, and says what it misses.

ENGINE=inproc
load ../trace_helpers

AWKWARD=$TARGETS/awkward

# compile OUTPUT [FLAGS] <SOURCE
compile() {
	gcc -w -O2 -D_GNU_SOURCE -I"$ROOT/include" -include probe.h -o "$1" -xc - -xnone "${@:2}"
}

reasons() {
	of gap 'map(.reason) | join("|")'
}

# bats test_tags=tools
@test "the agent needs no library, imports no function and changes no vector register" {
	trace -b work -- "$AWKWARD" plain
	expect_totals count=100
	library=$BUILD/librust_perf_agent.so
	expect_equal "$(nm -D --defined-only -j "$library" | xargs)" "__asan_default_options __gmon_start__"
	expect_equal "$(nm -D -u -j "$library" | xargs)" "__libc_stack_end _r_debug environ"
	expect_equal "$(readelf -d "$library" | grep -c NEEDED)" 0
	# It reads those that hold a program's floats.
	expect_equal "$(objdump -d "$library" | grep '%[xyz]mm' | grep -cvE 'movq +%xmm[0-9]+,%r')" 0
}

# bats test_tags=tools
@test "the runtime has no TLS of its own, and tells threads apart without any" {
	expect_equal "$(readelf -sW "$BUILD"/librust_perf_injected.so | grep -c ' TLS ')" 0
	needs_root
	RUST_PERF=$ROOT/tests/attached
	trace -b work -- "$WORKLOAD" threads 8 10000
	expect_totals count=80000
	# Each of these threads gets the thread pointer of the one before, with its two open spans.
	trace -b work --by tid -- "$WORKLOAD" churn 300
	expect_totals "count=300 abandoned=600"
	expect_equal "$(totals 'map(select(.count == 1)) | length')" 300
}

# bats test_tags=tools
@test "a child that loses the agent is entered from outside, by whichever function it is run" {
	for call in 'fexecve(open(words[1], O_RDONLY), words + 1, (char *[]){0})' \
		'execveat(AT_FDCWD, words[1], words + 1, (char *[]){0}, 0)' \
		'clearenv(), system(words[1])' 'clearenv(), pclose(popen(words[1], "r"))'; do
		compile parent -include fcntl.h -include stdio.h -include stdlib.h -include unistd.h \
			<<<"int main(int count, char **words) { PROBE(w, a__start); PROBE(w, a__end); $call; }"
		expect_unharmed trace -b a -- ./parent "$TARGETS/names"
		expect_equal "$(totals 'map(.count) | add')" 2
		expect_gaps ""
	done
}

@test "timing adds at most 4 MB of address space, and recording 16 MB" {
	plain_kb=$("$AWKWARD" measure)
	[ $(($(trace -b work --by str:arg0 -- "$AWKWARD" measure) - plain_kb)) -le 4096 ]
	expect_totals count=100
	plain_kb=$("$TARGETS/awkward_pg" measure)
	[ $(($("$RUST_PERF" record -b work -- "$TARGETS/awkward_pg" measure) - plain_kb)) -le 16384 ]
	expect_equal "$(figure step .calls)" 100
}

@test "memory can be locked without privileges, and rust_perf runs under a limit on address space" {
	cp "$RUST_PERF" "$AWKWARD" .
	RUN_AS=(unprivileged prlimit --memlock=$((8 << 20)) --as=$((200 << 20)))
	expect_equal "$(RUST_PERF=./rust_perf trace -b work -- ./awkward locked | xargs)" "0 1"
	expect_totals count=100
}

@test "what a sandbox forbids is a gap" {
	trace -b work --by str:arg0 -- "$AWKWARD" sandboxed
	expect_counts "awkward:work[(unreadable)]=100"
	expect_contains "$(reasons)" "strings cannot be read"
	trace -b work -- "$AWKWARD" strict
	expect_contains "$(reasons)" "reading the clock"
	trace -b work -- "$AWKWARD" sandboxed_exec "$AWKWARD"
	expect_gaps "awkward -"
	for scene in sandboxed_load hidden_sandbox; do
		trace -b '*' -- "$AWKWARD" $scene "$TARGETS/libtarget.so"
		expect_gaps "libtarget.so -"
	done
}

@test "a filter that only fails some calls keeps no child from being timed" {
	trace -b work -- "$TARGETS/deny" openat2 "$TARGETS/deny" lease "$AWKWARD" plain
	expect_totals count=100
	expect_gaps ""
}

@test "a library is counted under dlmopen, and is a gap with no descriptor to spare" {
	trace -b '*' -- "$AWKWARD" other_namespace "$TARGETS/libtarget.so"
	expect_counts "awkward:work=100 lib:call=10"
	trace -b '*' -- "$AWKWARD" crowded_load "$TARGETS/libtarget.so"
	expect_gaps "libtarget.so -"
}

@test "children in other namespaces, and those started through the loader, are counted" {
	needs_root
	loader=$(grep -m 1 -o '/[^ ]*/ld-linux[^ ]*' /proc/self/maps)
	trace -b work -- sh -c 'unshare -n "$0" plain; unshare -pf "$0" plain; "$1" "$0" plain' "$AWKWARD" "$loader"
	expect_totals count=300
	expect_gaps ""
}

@test "a stranger that gets the id of an ended child is not taken for a survivor" {
	needs_root
	cat >parent.sh <<-'END'
		"$1" plain &
		wait $!
		sleep 0.3
		echo $! >ended
		read -r _ <taken
	END
	mkfifo ended taken
	unshare --pid --fork --mount-proc bash -c '
		"$0" -b work --format json -o out.json -- sh parent.sh "$1" &
		tracer=$!
		id=$(timeout "${PATIENCE_SECONDS:-60}" cat ended) || exit
		echo $((id - 1)) >/proc/sys/kernel/ns_last_pid
		sleep 600 &
		echo >taken
		wait $tracer && [ $! = "$id" ]' "$RUST_PERF" "$AWKWARD"
	expect_totals count=100
	expect_gaps ""
}

@test "a child that loses the agent, or is static, is counted from its first call" {
	for change in "env -i" "env LD_PRELOAD=" "env -u RUST_PERF_AGENT"; do
		expect_unharmed trace -b work -- sh -c "\"\$0\" plain; $change \"\$0\" plain" "$AWKWARD"
		expect_totals count=200
		expect_gaps ""
	done
	trace -b work,a -- sh -c '"$0" plain; PATH=$1:$PATH env names_static' "$AWKWARD" "$TARGETS"
	expect_totals count=101
	expect_gaps ""
}

@test "a setuid child is a gap" {
	needs_root
	install -o 65534 -m 4755 "$AWKWARD" setuid
	trace -b work -- sh -c '"$0" plain; ./setuid plain 2>/dev/null' "$AWKWARD"
	expect_contains "$(reasons)" "setuid is setuid"
}

# bats test_tags=tools
@test "a musl child and a sanitized one with its own options run as they do untraced" {
	echo 'int main(void) { return 3; }' | musl-gcc -xc - -o musl
	echo 'int main(void) { PROBE_SCOPE(t, work); return 4; }' | compile sanitized -fsanitize=address
	expect_unharmed trace -b work -- sh -c './musl; echo $?; ASAN_OPTIONS=detect_leaks=0 ./sanitized'
	expect_totals count=1
	expect_gaps ""
}

# bats test_tags=tools
@test "a preloaded library that replaces libc's functions is never called" {
	for name in close mmap mprotect open socket getpid strlen memcpy pthread_setspecific pthread_key_create dl_iterate_phdr; do
		echo "void trap_$name(void) __asm__(\"$name\"); void trap_$name(void) { __builtin_trap(); }"
	done | compile shim.so -shared -fPIC
	echo 'int main(void) { PROBE_SCOPE(t, work); }' | compile program
	trace -b work -- sh -c 'LD_PRELOAD="$PWD/shim.so $LD_PRELOAD" ./program'
	expect_totals count=1
}

# bats test_tags=tools
@test "a span is counted across two files, also if the second comes later and has no start files" {
	echo 'void finish(void) { PROBE(t, work__end); }' | compile libend.so -shared -fPIC -nostartfiles
	compile linked -L. -lend -Wl,-rpath,"$PWD" <<<'int main(void) { PROBE(t, work__start); finish(); }'
	compile late -include dlfcn.h <<<'int main(void) {
		void (*finish)(void) = dlsym(dlopen("./libend.so", RTLD_NOW), "finish");
		PROBE(t, work__start); finish(); }'
	for program in linked late; do
		trace -b work -- sh -c "./$program; true"
		expect_totals count=1
	done
}

@test "once rust_perf has gone, the next hit puts the code and the semaphores back" {
	start log "$RUST_PERF" --engine inproc -b work -o out.txt -- "$AWKWARD" outliving gate
	eventually grep -q "ready 1" log
	kill -KILL "$PID"
	wait "$PID" || true
	touch gate
	eventually grep -q "^clean 0" log
}

# bats test_tags=tools
@test "recording leaves exceptions working under libunwind, and a tail call to dlopen its caller" {
	g++ -O2 -pg -o throws "$ROOT/tests/targets/exceptions.cpp" -l:libunwind.so.8
	record_unharmed ./throws
	expect_equal "$(figure 'demo::fall<int>' .calls)" 30
	mkdir plugins
	echo 'int answer;' | compile plugins/libanswer.so -shared -fPIC
	compile opener -pg -fno-ipa-cp -include dlfcn.h -Wl,--enable-new-dtags,-rpath,'$ORIGIN/plugins' <<-'C'
		__attribute__((noinline)) static void *load(const char *name) { return dlopen(name, RTLD_NOW); }
		__attribute__((noinline)) static void *next(const char *name) { return dlsym(RTLD_NEXT, name); }
		int main(void) { return !load("libanswer.so") + 2 * !next("__asan_default_options"); }
	C
	"$RUST_PERF" record ./opener
	expect_equal "$(calls)" "load=1 main=1 next=1"
}

# bats test_tags=tools
@test "a label that is rewritten in place is a new label" {
	compile program -include string.h <<<'int main(void) { char text[32];
		for (int i = 0; i < 30; i++) { strcpy(text, (char *[]){"same prefix", "same prefix!", "same"}[i % 3]); PROBE_SCOPE_LABEL(t, work, text); } }'
	trace -b work --by label -- ./program
	expect_counts "t:work[same]=10 t:work[same prefix]=10 t:work[same prefix!]=10"
}
