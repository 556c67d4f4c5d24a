# The page of a day of one-second intervals for 20 spans, each over five powers of ten, in Chromium.
# shellcheck shell=bash

peers chromium

awk 'BEGIN { srand(1); for (s = 0; s < 86400; s++) for (i = 0; i < 20; i++) {
	printf "{\"type\":\"interval\",\"time\":\"2026-01-01T%02d:%02d:%02dZ\",\"seconds\":1,\"span\":\"a:s%d\",\"count\":500,\"buckets\":[",
		s / 3600, s / 60 % 60, s % 60, i
	for (b = 0; b < 5; b++) { ns = 1000 * 10 ^ (b + rand()); printf "%s[%d,%d,100]", b ? "," : "", ns, ns }
	print "]}" } }' >"$scratch/day.json"
"$rust_perf" html "$scratch/day.json" -o "$scratch/day.html"
rm "$scratch/day.json"

page_mb() { stat -c %s "$scratch/day.html" | awk '{ print $1 / 1e6 }'; }
opening() { node "$here/../tests/real/browser.js" "$scratch/day.html" 0 | jq .milliseconds; }
measure page_mb opening
constant ten 10
constant two_seconds 2000
compare "a day's page / 10 MB" MB page_mb ten 1
compare "opening it / two seconds" ms opening two_seconds 1
