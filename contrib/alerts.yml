# Each alert compares one recorded series with a limit. Set the limits to suit the service.
groups:
  - name: rust_perf
    rules:
      - record: span:rust_perf_duration_seconds:p99
        expr: histogram_quantile(0.99, sum by (provider, span, le) (rate(rust_perf_span_duration_seconds_bucket[5m])))
      - record: span:rust_perf_in_flight:lowest
        expr: min_over_time(rust_perf_span_in_flight[5m])
      - record: span:rust_perf_untimed:rate
        expr: rate(rust_perf_span_dropped_total[5m]) + rate(rust_perf_span_abandoned_total[5m])

      - alert: SpanIsSlow
        expr: span:rust_perf_duration_seconds:p99 > 0.5
        for: 10m
        annotations:
          summary: "The p99 of {{ $labels.provider }}:{{ $labels.span }} is {{ $value | humanizeDuration }}"
      - alert: SpansPileUp
        expr: span:rust_perf_in_flight:lowest > 1000
        annotations:
          summary: "{{ $labels.span }} has had over {{ $value }} calls in flight on {{ $labels.instance }} for five minutes"
      - alert: CallsAreNotTimed
        expr: span:rust_perf_untimed:rate > 0
        for: 15m
        annotations:
          summary: "Calls of {{ $labels.span }} are dropped or abandoned on {{ $labels.instance }}"
      - alert: SomethingIsNotTimed
        expr: increase(rust_perf_gaps_total[15m]) > 0
        labels:
          severity: info
        annotations:
          summary: "rust_perf on {{ $labels.instance }} reports gaps; its log says what is not timed"
      - alert: NothingIsAttached
        expr: rust_perf_attached_processes < 1
        for: 10m
        annotations:
          summary: "rust_perf on {{ $labels.instance }} has no process to time"
      - alert: DaemonIsDown
        expr: up{job="rust_perf"} < 1
        for: 5m
        annotations:
          summary: "rust_perf on {{ $labels.instance }} does not answer"
