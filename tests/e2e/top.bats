#!/usr/bin/env bats
# The full screen, in tmux.

load ../helpers

terminal() {
	tmux -u -S "$SCRATCH/tmux" -f /dev/null "$@"
}

# open SETTINGS ARGUMENTS: runs top at 80x24, in a shell that then tells its status and the modes.
open() {
	terminal new-session -d -x 80 -y 24 "stty -g >before; echo earlier text; env $1 sh -c 'echo \$\$ >pid; exec $RUST_PERF top -i 0.1 $2'
		echo status \$?; stty -g >after; for _ in \$(seq 300); do [ -e $SCRATCH ] && sleep 0.1; done"
}

screen() {
	terminal capture-pane -p "$@"
}

shows() {
	screen | grep -qE "$1"
}

expect_shown() {
	eventually shows "$1" || fail "$(screen)"
}

first_span_is() {
	screen | sed -n 3p | grep -q "^$1 "
}

expect_restored() {
	expect_shown "status $1"
	eventually test -s after
	expect_equal "$(cat after)" "$(cat before)"
	shows "earlier text"
	expect_equal "$(terminal display -p '#{alternate_on} #{cursor_flag}')" "0 1"
}

@test "every span is shown, and the keys sort, filter, pause, help and quit" {
	open LC_ALL=C.UTF-8 "-- $BUILD/examples/test1"
	expect_shown '^test1:add +[0-9.]+ +[0-9.]+ms +[0-9.]+ms +[0-9.]+ms +[0-9.]+ms +[01] +[0-9.]+% .*█'
	expect_shown 'inproc, cost ~[0-9.]+% of a core'
	expect_shown '8.39ms|16.8ms'
	terminal send-keys s
	eventually first_span_is test1:add
	terminal send-keys r
	eventually first_span_is test1:sub
	terminal send-keys End
	expect_shown '^ test1:add'
	terminal send-keys / l o Enter
	eventually first_span_is test1:loop
	run ! shows test1:sub
	terminal send-keys Escape
	expect_shown test1:sub
	terminal send-keys p
	expect_shown PAUSED
	paused=$(screen)
	sleep 0.3
	expect_equal "$(screen)" "$paused"
	terminal send-keys '?'
	expect_shown 'reverse the order'
	terminal send-keys q
	expect_restored 0
}

@test "a running process is shown through the in-process engine" {
	needs_root
	private_copy "$BUILD/examples/test1"
	start test1.log "./$NAME"
	open LC_ALL=C.UTF-8 "--engine inproc -p $PID"
	expect_shown '^test1:add +[0-9.]+ +[0-9.]+ms'
	expect_shown 'inproc, cost'
	terminal send-keys q
	expect_restored 0
}

@test "labels and slow calls are shown as plain ASCII, where there is no UTF-8 or colour" {
	needs_root
	private_copy "$TARGETS/service"
	start service.log "./$NAME" 100000 .
	open "LC_ALL=C NO_COLOR=1" "-n $NAME"
	expect_shown 'quick +[0-9]'
	expect_shown '</script><img'
	expect_shown '[0-9]+% on CPU, tid [0-9]+'
	expect_equal "$(screen -e | LC_ALL=C grep -c $'[\x80-\xff]\\|\x1b\\[3[0-7]m')" 0
	kill "$PID"
	expect_restored 0
}

@test "500 spans scroll, at any size" {
	open LC_ALL=C.UTF-8 "-b many:\\* -- $TARGETS/many_spans many 2000000000 1"
	expect_shown '500 spans'
	terminal send-keys s End
	expect_shown '^many:e434 .*%'
	for size in "10 3" "40 18" "200 60"; do
		read -r columns rows <<<"$size"
		terminal resize-window -x "$columns" -y "$rows"
		sleep 0.2
	done
	eventually sh -c "[ \"\$(tmux -S tmux capture-pane -p | grep -c '^many:')\" -gt 25 ]"
	terminal send-keys C-c
	expect_restored 0
}

@test "the terminal is restored after a fatal signal too" {
	open LC_ALL=C "-- $BUILD/examples/test1 100"
	expect_shown test1:add
	kill -USR1 "$(cat pid)"
	expect_restored 138
}

@test "a terminal that the system does not know is taken for an xterm, and the command keeps its name" {
	printf '#!/bin/sh\necho "$TERM ${TERMINFO:-none}" >seen\nexec %s\n' "$BUILD/examples/test1" >program
	chmod +x program
	open TERM=brand-new "--lib $BUILD/examples/test1 -- ./program"
	expect_shown "^test1:loop "
	terminal send-keys q
	expect_restored 0
	expect_equal "$(cat seen)" "brand-new none"
}

@test "a terminal that stops reading holds up neither the tracing nor the command" {
	cat >program <<-END
		#!/bin/sh
		$TARGETS/awkward plain
		until [ -e gate ]; do sleep 0.01; done
		$TARGETS/awkward plain
		touch over
		read -r _ <fifo
	END
	chmod +x program
	mkfifo fifo
	open LC_ALL=C.UTF-8 "-b work -- ./program"
	expect_shown '^awkward:work '
	terminal send-keys C-s
	sleep 0.1
	terminal send-keys '?'
	sleep 0.3
	touch gate
	PATIENCE_SECONDS=3 eventually test -e over
	terminal send-keys C-q
	expect_shown 'reverse the order'
	run ! shows gap
	echo >fifo
	expect_restored 0
}

# bats test_tags=tools
@test "a command that ends before the terminal is ready is drawn too" {
	gcc -shared -fPIC -D_GNU_SOURCE -include dlfcn.h -include unistd.h -o slow.so -xc - <<<'void *initscr(void) {
		usleep(500000); return ((void *(*)(void))dlsym(RTLD_NEXT, "initscr"))(); }'
	for type in xterm brand-new; do
		run script -qec "TERM=$type LD_PRELOAD=$PWD/slow.so $RUST_PERF top -b work -- $TARGETS/awkward plain" /dev/null </dev/null
		expect_equal "$status" 0
		expect_contains "$output" awkward:work
	done
}

@test "Ctrl-Z gives the terminal back, and fg takes it again" {
	terminal new-session -d -x 80 -y 24 "PS1='ready> ' timeout --foreground 60 sh -i"
	terminal send-keys "$RUST_PERF top -i 0.1 -- $BUILD/examples/test1" Enter
	expect_shown '^test1:add'
	terminal send-keys C-z
	expect_shown Stopped
	expect_equal "$(terminal display -p '#{alternate_on}')" 0
	terminal send-keys fg Enter
	expect_shown '^test1:add'
	terminal send-keys q
	expect_shown '^ready> *$'
	terminal kill-server
}

@test "with no terminal it says what to use" {
	expect_error 1 "needs a terminal" top -- "$BUILD/examples/test1"
}

@test "--allocations adds those of a mean call" {
	open LC_ALL=C.UTF-8 "-b kinds --allocations -- $TARGETS/allocating 10000000000"
	expect_shown 'TIME +ALLOC +BYTES'
	expect_shown '^a:kinds .*% +9 +1.9k'
	terminal send-keys q
	expect_restored 0
}
