#compdef rust_perf
local -a found
found=(${(f)"$("${${words[1]:c}:A:h}/../lib/rust_perf/complete" "$PREFIX" "${(@Q)words[1,CURRENT-1]}" 2>/dev/null)"})
compadd -a found || _files
