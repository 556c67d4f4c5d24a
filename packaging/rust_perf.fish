complete -c rust_perf -a '("@PREFIX@/lib/rust_perf/complete" (commandline -ct | string collect --allow-empty) (commandline -opc))'
