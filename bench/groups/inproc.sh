# The in-process engine, and probes that nobody traces.
# shellcheck shell=bash

peers bpftrace measureme tracing hotpath fastrace tracy-client

n=5000000
with_warm_up=$((n + n / 20))
scopes=$build/cargo/release/scope-bench
ours() { traced_ns "$1" --engine inproc "${@:2}"; }

plain() { ours $with_warm_up -b plain -- "$pairs" plain $n 1; }
plain_twice() { ours $((2 * with_warm_up)) -b plain -- "$pairs" plain $n 2; }
two_clocks() { reported_ns "$pairs" clock $n 1; }
peer_plain() {
	reported_ns bpftrace -c "$pairs plain 200000 1" -e "
		usdt:$pairs:bench:plain__start { @s[tid] = nsecs; }
		usdt:$pairs:bench:plain__end / @s[tid] / { @h = hist(nsecs - @s[tid]); delete(@s[tid]); }"
}
rust_scope() { ours $with_warm_up -b scope -- "$scopes" ours $n 1; }
rust_scope_twice() { ours $((2 * with_warm_up)) -b scope -- "$scopes" ours $n 2; }
rust_labelled() { ours $with_warm_up -b scope --by label -- "$scopes" labelled $n 1; }
measureme() { reported_ns "$scopes" measureme $n 1; }
hotpath() { HOTPATH_METRICS_SERVER_OFF=true reported_ns "$scopes" hotpath $((n / 5)) 1; }
fastrace() { reported_ns "$scopes" fastrace $((n / 5)) 1; }
tracing() { reported_ns "$scopes" tracing $n 1; }
tracy() { TRACY_NO_INVARIANT_CHECK=1 reported_ns "$build/cargo/release/tracy-bench" $((n / 5)); }
idle_pair() { reported_ns "$pairs" args $((20 * n)) 1; }
idle_c_scope() { reported_ns "$pairs" scope $((20 * n)) 1; }
idle_rust_scope() { reported_ns "$scopes" labelled $((20 * n)) 1; }

measure two_clocks floor plain plain_twice peer_plain measureme tracing hotpath fastrace tracy \
	rust_scope rust_scope_twice rust_labelled idle_pair idle_c_scope idle_rust_scope

compare "a pair / bpftrace" ns plain peer_plain 0.025
compare "a pair / two clock_gettime calls" ns plain two_clocks 1
compare "a pair / the floor" ns plain floor 1.5
compare "a pair on two threads / on one" ns plain_twice plain 1.1
compare "a Rust scope / a measureme interval" ns rust_scope measureme 1
compare "a Rust scope / a tracing span" ns rust_scope tracing 1
compare "a Rust scope / hotpath's #[measure]" ns rust_scope hotpath 0.33
compare "a Rust scope / a fastrace local span" ns rust_scope fastrace 0.45
compare "a Rust scope / a Tracy span, with no viewer" ns rust_scope tracy
compare "a Rust scope on two threads / on one" ns rust_scope_twice rust_scope 1.1
compare "a Rust scope with --by label / without" ns rust_labelled rust_scope 1.25
constant two_ns 2
compare "two probes, untraced / 2 ns" ns idle_pair two_ns 1
compare "a C scope, untraced / 2 ns" ns idle_c_scope two_ns 1
compare "a Rust scope with a label, untraced / 2 ns" ns idle_rust_scope two_ns 1
