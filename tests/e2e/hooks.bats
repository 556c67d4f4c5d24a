#!/usr/bin/env bats
# Hooks come and go during a run, in any program.

ENGINE=inproc
load ../attach_helpers
load ../trace_helpers

CHANGING=$TARGETS/changing

count_of() {
	totals "map(select(.span == \"$1\").count) | add" "${2:-out.json}"
}

# start_waiting MODE [PROGRAM]: it begins when the file "gate" appears.
start_waiting() {
	start target.log "${2:-$CHANGING}" "$1" gate
	TARGET=$PID
	eventually grep -q ready target.log
}

# let_run MODE TRACERS...
let_run() {
	touch gate
	wait "$TARGET"
	wait "${@:2}"
	expect_equal "$(cat target.log)" "$("$CHANGING" "$1")"
}

expect_steady_among_changes() {
	expect_equal "$(count_of "$1")" 20000
	expect_equal "$(totals "map(select(.span == \"$1\") | .unmatched + .abandoned + .cut_short + .in_flight)")" "[0]"
	expect_equal "$(totals 'map(select(.span | startswith("fn:inner")) | .count > 0 and .count < 40000) | unique')" "[true]"
	[ "$(grep -c '^added' changes)" -ge 3 ] || fail "$(cat changes)"
}

@test "a span is counted exactly while the hooks around it come and go in a launched program" {
	for program in changing changing_static changing_unoptimised; do
		rm -f changes
		STEADY=steady CHANGES_FILE=changes RUST_PERF=$BUILD/churner \
			expect_unharmed trace -f steady -f 'inner*' -f 'leaf*' -b scope -- "$TARGETS/$program" busy
		expect_steady_among_changes fn:steady
	done
	rm changes
	STEADY=scope CHANGES_FILE=changes RUST_PERF=$BUILD/churner \
		expect_unharmed trace -f steady -f 'inner*' -b scope -- "$CHANGING" busy
	expect_steady_among_changes changing:scope
}

@test "the same holds in a running one, and for another instance that shares its hooks" {
	needs_ptrace
	start_waiting busy "$TARGETS/changing_unoptimised"
	STEADY=steady CHANGES_FILE=changes RUST_PERF=$BUILD/churner attach out.json -p "$TARGET" -f steady -f 'inner*' -f 'leaf*'
	churner=$TRACER
	attach other.json -p "$TARGET" -f inner20 -f steady
	let_run busy "$churner" "$TRACER"
	expect_steady_among_changes fn:steady
	expect_counts "fn:inner20=20000 fn:steady=20000" other.json
}

expect_true_times() {
	expect_equal "$(totals '.[0] | [.count + .cut_short, .count > 100, .cut_short > 0, .min_ns >= 2000000]')" "[200,true,true,true]"
}

@test "a caller that the file does not tell of is learned, and its earlier calls are in no histogram" {
	for program in changing changing_static; do
		expect_unharmed trace -f wrapper -- "$TARGETS/$program" unseen
		expect_true_times
	done
	needs_root
	cp "$CHANGING" .
	ENGINE=kernel expect_unharmed trace -f wrapper -- ./changing unseen
	expect_true_times
	rm out.json
	start_waiting unseen
	attach out.json -p "$TARGET" -f wrapper
	let_run unseen "$TRACER"
	expect_true_times
}

# bats test_tags=tools
@test "static and musl programs are launched with no root, behind any launcher" {
	cp "$RUST_PERF" tool
	source='int getppid(void); __attribute__((noipa)) int step(int n) { return getppid() + n; }
		int main(void) { for (int i = 0; i < 100; i++) step(i); return 3; }'
	gcc -O2 -static -xc -o glibc - <<<"$source"
	gcc -O2 -static-pie -xc -o movable - <<<"$source"
	musl-gcc -O2 -static -xc -o musl - <<<"$source"
	musl-gcc -O2 -xc -o musl_dynamic - <<<"$source"
	gcc -O2 -xc -o dynamic - <<<"$source"
	musl-gcc -w -static -xc -o starter - <<<'int main(int count, char **words) { int status; if (!fork()) execv(words[1], words + 1); wait(&status); return status >> 8; }'
	RUN_AS=(unprivileged)
	for program in glibc movable musl musl_dynamic dynamic; do
		for launcher in "" ./starter "flock lock" "env -i" "env -i ./starter ./starter" "timeout 60"; do
			read -ra words <<<"$launcher"
			rm -f lock && touch lock
			RUST_PERF=./tool ENGINE=auto expect_unharmed trace -f step -- "${words[@]}" "./$program"
			expect_equal "$launcher $program $(count_of fn:step)" "$launcher $program 100"
			expect_gaps ""
		done
	done
}

# bats test_tags=tools,x86
@test "musl's assembly is timed, apart from the code in which it cancels threads" {
	musl-gcc -O2 -fno-builtin -static -xc -o musl - <<-'EOF'
		#include <pthread.h>
		#include <stdio.h>
		#include <string.h>
		int main(int count, char **words) {
			char text[20] = "abcdefghijklmnop";
			for (int i = 0; i < 100; i++) memmove(text + i % 2, text + 1 - i % 2, 7 + i % 9);
			return count > 1 ? pthread_cancel(0) : puts(text) < 0;
		}
	EOF
	expect_unharmed trace -f memmove -- ./musl
	expect_counts fn:memmove=100
	run -1 trace -f __syscall_cp_asm -- ./musl
	expect_contains "$output" "libc cancels a thread"
}

# bats test_tags=tools
@test "a library that a program with no agent loads is timed, and what it misses is a gap" {
	needs_ptrace
	musl-gcc -O2 -shared -fPIC -xc -o libstep.so - <<<'int getppid(void); int step(int n) { return getppid() + n; }'
	musl-gcc -O2 -xc -o loader - <<-'EOF'
		#include <dlfcn.h>
		#include <pthread.h>
		#include <stdio.h>
		#include <unistd.h>
		static void *rest(void *unused) { return pause(), unused; }
		__attribute__((noipa)) int own(void) { return usleep(20000); }
		int main(int count, char **words) {
			pthread_create(&(pthread_t){0}, 0, rest, 0);
			own();
			int (*step)(int) = dlsym(dlopen("./libstep.so", RTLD_NOW), "step");
			while (count > 1 && access("gate", F_OK)) usleep(1000);
			for (int i = 0; i < 100; i++) step(i);
			return puts("done") < 0;
		}
	EOF
	start run.log trace --lib libstep.so -f step -- ./loader waits
	eventually grep -q "now tracing" run.log
	touch gate
	wait "$PID"
	expect_counts fn:step=100
	expect_unharmed trace --lib libstep.so -f step -- ./loader
	expect_contains "$(of gap .)" "has just loaded"
	expect_unharmed trace --lib libstep.so -f step -f own -- ./loader
	expect_contains "$(of gap .)" libstep.so
}

# bats test_tags=tools
@test "a setuid program behind a static launcher keeps its privileges, and is a gap" {
	needs_root
	cp "$RUST_PERF" tool
	musl-gcc -w -static -xc -o starter - <<<'int main(int count, char **words) { execv(words[1], words + 1); }'
	gcc -w -xc -o privileged - <<<'int step(void) { return geteuid(); } int main(void) { return printf("%d\n", step()) < 0; }'
	chmod u+s privileged
	run unprivileged ./tool -f step -- ./starter ./privileged
	[[ $output == *$'\n0\n'* ]] || fail "$output"
	expect_contains "$output" "privileged is setuid"
	mkdir elsewhere
	ln privileged elsewhere/hidden
	echo "#!$PWD/privileged" >script
	chmod +x script
	cp "$TARGETS/launcher" .
	for way in "at hidden" "thread ./script"; do
		read -ra words <<<"$way"
		run unprivileged ./tool -f step -- env ./launcher "${words[@]}"
		expect_equal "$(grep -x '[0-9]*[0-9]' <<<"$output")" 0
	done
}

@test "a static program is followed into the next, whether it is timed itself or not" {
	for way in waiting=1 thread=1 spawn=2; do
		command=(env "$TARGETS/launcher" "${way%=*}" "$TARGETS/changing_static" busy)
		expect_unharmed trace -f inner20 -- "${command[@]}"
		expect_counts "fn:inner20=$((20000 * ${way#*=}))"
		expect_unharmed trace -f steady -- "${command[@]}"
		expect_counts "fn:steady=$((20000 * ${way#*=} + 1))"
		expect_gaps ""
	done
}

@test "a run ends while a launcher waits for its child of vfork" {
	run -0 timeout -s KILL 60 "$RUST_PERF" -d 0.2 --lib "$CHANGING" -f inner20 --format json -o out.json -- env "$TARGETS/launcher" late true
	expect_equal "$(count_of fn:inner20)" 0
}

# bats test_tags=tools,x86
@test "threads that stand on a jump to a relay go on when it is taken out" {
	needs_ptrace
	gcc -O2 -pthread -xc -o crowded - <<-'EOF'
		#include <pthread.h>
		#include <unistd.h>
		#define FUNCTION(name, body) ".type " #name ", @function; " #name ": .cfi_startproc; " body "; .cfi_endproc; .size " #name ", . - " #name ";"
		asm(".text; .p2align 6;" FUNCTION(tiny, "ret") FUNCTION(tidy, "mov $0x11111111, %eax; add $0x22222, %eax; ret") ".p2align 6");
		void tiny(void), tidy(void);
		static void *spin(void *unused) { for (tiny();;) tidy(); }
		int main(void) { pthread_t id; for (int i = 0; i < 8; i++) pthread_create(&id, 0, spin, 0); write(1, "ready\n", 6); pause(); }
	EOF
	start target.log ./crowded
	eventually grep -q ready target.log
	for _ in {1..15}; do
		trace -p "$PID" -f tiny -f tidy -d 0.02
		expect_gaps ""
	done
	expect_equal "$(totals 'map(.span) | sort')" '["fn:tidy","fn:tiny"]'
	kill -0 "$PID"
}

@test "record takes every call of a running process, and calls together with spans" {
	needs_ptrace
	start_waiting busy
	start record.log "$RUST_PERF" record -p "$TARGET" --calls -b scope
	eventually grep -q "recording calls" record.log
	let_run busy "$PID"
	expect_equal "$(figure steady .calls) $(figure inner80 .calls) $(figure changing:scope .calls)" "20000 20000 20000"
	"$RUST_PERF" record -b scope -- "$CHANGING" busy
	expect_equal "$(calls)" "changing:scope=20000"
}

@test "a function that is recorded as a span and among the calls counts once" {
	"$RUST_PERF" record --calls -f steady -- "$CHANGING" busy
	expect_equal "$(figure steady .calls) $(figure inner80 .calls)" "20000 20000"
}

# bats test_tags=tools
@test "the functions of a stripped program are timed by their addresses, and recorded" {
	address=$(nm "$CHANGING" | awk '$3 == "steady" { sub(/^0+/, "", $1); print $1 }')
	strip -o bare "$CHANGING"
	expect_unharmed trace -f "bare+0x$address" -- ./bare busy
	expect_counts "fn:bare+0x$address=20000"
	trace -f '*' -- ./bare busy
	expect_equal "$(count_of "fn:bare+0x$address") $(totals 'map(.span | startswith("fn:bare+")) | unique')" "20000 [true]"
	"$RUST_PERF" record ./bare busy
	expect_equal "$(figure "bare+0x$address" .calls)" 20000
	expect_error 1 "bare+0x$(printf %x $((0x$address + 1)))" -f "bare+0x$(printf %x $((0x$address + 1)))" -- ./bare busy
}

# On arm64 a probe is one instruction, which only one engine can have.
# bats test_tags=x86
@test "a running process's functions are timed in process by default, and its probes alone by the kernel" {
	needs_root
	cp "$CHANGING" .
	start_waiting busy ./changing
	attach probes.json -p "$TARGET" -b scope
	first=$TRACER
	attach out.json -p "$TARGET" -f inner20 -b scope
	let_run busy "$first" "$TRACER"
	expect_equal "$(totals 'map("\(.engine)=\(.count)") | join(" ")' probes.json)" kernel=20000
	expect_equal "$(totals 'map("\(.engine)=\(.count)") | join(" ")')" "inproc=20000 inproc=20000"
}

@test "a second instance counts too, whichever engine came first" {
	needs_root
	cp "$CHANGING" .
	for engine in kernel inproc; do
		rm -f gate ./*.json
		start_waiting busy ./changing
		attach first.json -p "$TARGET" -f steady --engine $engine
		first=$TRACER
		attach out.json -p "$TARGET" -f steady
		let_run busy "$first" "$TRACER"
		expect_equal "$(count_of fn:steady first.json) $(count_of fn:steady)" "20000 20000"
	done
}

@test "an instance that attaches shares the hooks of the one that launched the program" {
	needs_ptrace
	start target.log "$RUST_PERF" --format json -o first.json -f steady -- "$CHANGING" busy gate
	first=$PID
	eventually grep -q ready target.log
	attach out.json -p "$(pgrep -P "$first" changing)" -f steady -f inner20
	touch gate
	wait "$first" "$TRACER"
	expect_counts fn:steady=20000 first.json
	expect_counts "fn:inner20=20000 fn:steady=20000"
}

@test "a site that the other engine has taken is a gap, and the rest is timed" {
	needs_root
	cp "$CHANGING" .
	for engines in "kernel inproc" "inproc kernel"; do
		rm -f gate ./*.json
		start_waiting busy ./changing
		attach first.json -p "$TARGET" -f steady --engine "${engines% *}"
		first=$TRACER
		attach out.json -p "$TARGET" -f steady -f inner20 --engine "${engines#* }"
		let_run busy "$first" "$TRACER"
		expect_counts fn:inner20=20000
		expect_gaps "changing fn:steady"
	done
}

@test "a kill -9 at any moment of a static program's start leaves it right, or never lets it begin" {
	expected=$("$CHANGING" unseen)
	# On a slow machine it takes longer until one has begun.
	for ((delay = 2; delay <= 40 || (delay < 5000 && !${#begun}); delay += 3 + (delay > 40) * delay)); do
		start target.log "$RUST_PERF" -f wrapper -o /dev/null -- "$TARGETS/changing_static" unseen
		sleep "${delay}e-3"
		child=$(pgrep -P "$PID" changing || true)
		kill -KILL "$PID"
		[ -z "$child" ] || eventually grep -qx "${expected#*$'\n'}" target.log
		[ -z "$child" ] || begun=yes
	done
	expect_equal "$begun" yes
}

# bats test_tags=tools,x86
@test "no patch covers a label of a large-model switch, or of a goto by differences" {
	gcc -Os -mcmodel=large -xc -o large - <<-'EOF'
		volatile long seen;
		__attribute__((noipa)) long pick(long n) {
			switch (n & 7) { case 0: return n - seen; case 1: seen++; case 2: return 0; case 3: seen++;
				case 4: n++; break; case 5: seen++; case 6: seen++; }
			return n - seen;
		}
		int main(void) { for (int n = 0; n < 8; n++) __builtin_printf("%ld\n", pick(n)); }
	EOF
	gcc -Os -fno-pie -no-pie -xc -o unmoved - <<-'EOF'
		long pick(long n);
		asm(".section .rodata; offsets: .quad 0, 2f - 1f, 3f - 1f; .text; .type pick, @function; pick: .cfi_startproc;"
		    "mov %rdi, %rax; mov offsets(,%rdi,8), %rdx; add $1f, %rdx; jmp *%rdx;"
		    "1: add $1000, %rax; ret; 2: neg %rax; 3: inc %rax; ret; .cfi_endproc; .size pick, . - pick; .fill 9, 1, 0xf4");
		int main(void) { for (int n = 0; n < 3; n++) __builtin_printf("%ld\n", pick(n)); }
	EOF
	for program in large unmoved; do
		expect_unharmed "$RUST_PERF" record -- "./$program"
	done
}

# bats test_tags=tools,x86
@test "a static program that forbids the clock is recorded up to there, and runs on" {
	gcc -O2 -static -xc -o timeless - <<-'EOF'
		#include <sys/prctl.h>
		__attribute__((noipa)) int forbid(int mode) { return prctl(PR_SET_TSC, mode) + 7; }
		int main(void) { return forbid(PR_TSC_ENABLE) + forbid(PR_TSC_SIGSEGV) + forbid(PR_TSC_SIGSEGV); }
	EOF
	run -21 "$RUST_PERF" record -- ./timeless
	expect_contains "$output" "forbidden reading the clock"
}

# bats test_tags=tools
@test "a recording shows a tail call through a variable inside its caller" {
	gcc -O2 -xc -o indirect - <<-'EOF'
		int usleep(unsigned);
		__attribute__((noipa)) int work(int time) { usleep(time); return 1; }
		int (*chosen)(int) = work;
		__attribute__((noipa)) int dispatch(int time) { return chosen(time); }
		int main(void) { for (int i = 0; i < 20; i++) dispatch(1000); }
	EOF
	"$RUST_PERF" record ./indirect
	expect_equal "$(figure dispatch '[.calls, .total_ns >= 20000000] | tostring')" "[20,true]"
}

# bats test_tags=tools
@test "a stripped program is recorded even if an argument names another program" {
	gcc -w -O2 -s -xc -o tool - <<<'int main(int count, char **words) { return count > 2 && system(words[2]); }'
	"$RUST_PERF" record ./tool sort
	expect_equal "$(figure "$("$RUST_PERF" report --format json | jq -rs 'map(.name | strings)[0]')" .calls)" 1
}

# bats test_tags=tools
@test "a library may be unloaded the moment that its hooks are out" {
	gcc -O2 -shared -fPIC -xc -o one.so - <<<'int getppid(void); int step(int n) { return getppid() + n; }'
	gcc -O2 -xc -o unloading - <<-'EOF'
		#include <dlfcn.h>
		#include <unistd.h>
		__attribute__((noipa)) void steady(void) {
			void *library = dlopen("./one.so", RTLD_NOW);
			volatile long *code = dlsym(library, "step"), first = *code;
			for (int naps = 0; *code == first && naps < 500; naps++) usleep(50);
			dlclose(library);
		}
		int main(void) { for (int i = 0; i < 20; i++) steady(); }
	EOF
	LD_PRELOAD=$TARGETS/libslow_writes.so SLOW_WRITES=200 STEADY=steady RUST_PERF=$BUILD/churner expect_unharmed trace --lib one.so -f step -f steady -- ./unloading
	expect_equal "$(count_of fn:steady)" 20
	expect_gaps ""
}

# bats test_tags=tools
@test "hooks change while threads load and unload libraries, and nothing is taken for another tracer's" {
	gcc -O2 -shared -fPIC -xc -o one.so - <<<'int getppid(void); int step(int n) { return getppid() + n; }'
	cp one.so two.so
	gcc -O2 -pthread -xc -o loading - <<-'EOF'
		#include <dlfcn.h>
		#include <pthread.h>
		__attribute__((noipa)) void *steady(void *path) {
			for (int i = 0; i < 50; i++) { void *library = dlopen(path, RTLD_NOW); ((int (*)(int))dlsym(library, "step"))(i); dlclose(library); }
			return 0;
		}
		int main(void) { pthread_t id; pthread_create(&id, 0, steady, "./one.so"); steady("./two.so"); return pthread_join(id, 0); }
	EOF
	STEADY=steady RUST_PERF=$BUILD/churner expect_unharmed trace --lib one.so --lib two.so -f step -f steady -- ./loading
	expect_equal "$(count_of fn:steady)" 2
	expect_gaps ""
}
