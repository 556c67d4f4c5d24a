#!/usr/bin/env bats
# Runs each command that the README shows.

load ../helpers

# Those of its console blocks, and those in its text that are whole.
shown_commands() {
	{
		sed -n 's/^\$ \(sudo \)\?//p' "$ROOT/README.md"
		sed -n '/^## Which command/,/^## Throughput/p' "$ROOT/README.md" | grep -oE '`(rust_perf|cargo profiler) [^`]+`' | tr -d '`'
	} | grep -E '^(rust_perf|cargo profiler) '
}

make_project() {
	mkdir -p src/bin
	cat >Cargo.toml <<-END
		[package]
		name = "server"
		version = "0.1.0"
		edition = "2021"
		default-run = "server"
		[dependencies]
		rust-perf-probe = { path = "$ROOT/rust", features = ["macros"] }
	END
	cp "$ROOT/examples/rust/src/bin/shop.rs" src/bin
	cat >src/main.rs <<-'END'
		use std::{future::Future, task::{Context, Waker}, time::Duration};
		mod db {
		    pub fn query() -> Vec<u8> { std::thread::sleep(super::Duration::from_millis(2)); vec![0; 100] }
		}
		struct Request { path: &'static str }
		fn handle(request: &Request) -> usize { db::query().len() + request.path.len() }
		#[rust_perf_probe::measure(label = "get")]
		async fn request() -> usize { handle(&Request { path: "/cart" }) }
		fn main() {
		    for _ in 0..std::env::args().nth(1).map_or(20, |count| count.parse().unwrap()) {
		        let _ = std::pin::pin!(request()).poll(&mut Context::from_waker(Waker::noop()));
		    }
		}
	END
	cargo build --quiet --bin server
	for name in server program old new; do cp target/debug/server $name; done
}

@test "each command of the README gives an answer" {
	needs_root
	PATH=${RUST_PERF%/*}:$PATH
	unset CARGO_TARGET_DIR
	make_project
	# -n must find only processes of this test.
	private_copy server
	server=$NAME
	start server.log "./$server" 1000000
	private_copy "$BUILD/examples/test1"
	start test1.log "./$NAME"
	mapfile -t commands < <(shown_commands)
	[ ${#commands[@]} -ge 24 ]
	for shown in "${commands[@]}"; do
		command=$(sed "s/-n server/-d 0.3 -n $server/; s/-n test1/-n $NAME/; s/-d 60//; s/--listen 9464/--listen 0/" <<<"$shown")
		run script -qec "PAGER=cat TERM=xterm $command" /dev/null </dev/null
		[[ $status == 0 || ($status == 3 && $shown == *--fail-above*) ]] || fail "$shown: status $status" "$output"
		[[ $shown == *' record '* ]] ||
			grep -qE 'shop::handle|test1.add|fn_add|request|server::|syscall:|samples taken|Total Instructions|serving|works' <<<"$output" ||
			fail "$shown: no answer" "$output"
	done
}
