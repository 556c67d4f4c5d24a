function __rust_perf_complete
    set -l words (commandline -opc)
    set -l helper (dirname (realpath (command -v $words[1])))/../lib/rust_perf/complete
    test -x "$helper"; and $helper (commandline -ct | string collect --allow-empty) $words
end
complete -c rust_perf -a '(__rust_perf_complete)'
