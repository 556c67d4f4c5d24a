function __rust_perf_complete
    set -l words (commandline -opc)
    set -l helper (dirname (realpath (command -v $words[1])))/../lib/rust_perf/complete
    set -l current (commandline -ct)
    test -x "$helper"; and $helper "$current" $words
end
complete -c rust_perf -a '(__rust_perf_complete)'
