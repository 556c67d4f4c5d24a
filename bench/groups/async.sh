# Futures and the tracing layer.
# shellcheck shell=bash

peers hotpath tracing-timing

n=3000000
requests=100000
futures=$build/cargo/release/async-bench
ours() { traced_ns "$1" --engine inproc "${@:2}"; }
beyond() { awk -v ours="$(reported_ns "$futures" "$1" $((20 * n)))" -v bare="$(reported_ns "$futures" "$2" $((20 * n)))" 'BEGIN { print ours - bare }'; }

poll() { ours 1 -b measured -- "$futures" measured $n; }
hotpath() { HOTPATH_METRICS_SERVER_OFF=true reported_ns "$futures" hotpath $((n / 5)); }
idle_poll() { beyond measured bare; }
idle_span() { beyond layer nothing; }
span() { ours $n -b tracing:scope -- "$futures" layer $n; }
timing() { reported_ns "$futures" timing $((n / 3)); }
untraced_request() { reported_ns "$futures" axum $requests; }
request() { ours $((2 * requests)) -b 'tracing:*' -- "$futures" axum $requests; }

measure poll hotpath idle_poll idle_span span timing untraced_request request

constant one_ns 1
constant five_ns 5
compare "a poll of a measured future / hotpath's" ns poll hotpath 0.5
compare "what an untraced poll costs more / 1 ns" ns idle_poll one_ns 1
compare "what an untraced tracing span costs more / 5 ns" ns idle_span five_ns 1
compare "a traced tracing span / tracing-timing's" ns span timing 0.8
compare "an axum request with its spans traced / untraced" ns request untraced_request 1.0204
