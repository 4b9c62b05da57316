# Prometheus alert rules. They expect the scrape job to be named wasm-iterate.
groups:
  - name: wasm-iterate
    rules:
      - alert: WasmIterateDown
        expr: up{job="wasm-iterate"} == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} does not answer" }

      - alert: WasmIterateLoopGaveUp
        expr: wasm_iterate_gave_up == 1
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.loop }} gave up" }

      # Unlike a test of the last success, this suits hourly and daily loops too.
      - alert: WasmIterateLoopFailing
        expr: wasm_iterate_consecutive_failures >= 3
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.loop }} keeps failing" }

      # On every host at once, so that a singleton's standbys do not count as starved.
      - alert: WasmIterateLoopStarved
        expr: >
          min by (loop) (wasm_iterate_deferred_lanes) > 0
          and sum by (loop) (wasm_iterate_running_lanes) == 0
          and sum by (loop) (increase(wasm_iterate_iterations_total[10m])) == 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.loop }} gets no slot; is the fleet's Postgres or Redis up?" }

      # A time, and not the counter: a host finds runs missed as it starts, before its first scrape.
      - alert: WasmIterateRunMissed
        expr: time() - max by (loop) (wasm_iterate_last_missed_timestamp_seconds > 0) < 1800
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.loop }} missed a scheduled run" }

      - alert: WasmIterateRunOverdue
        expr: time() - max by (loop) (wasm_iterate_next_run_timestamp_seconds) > 600
        labels: { severity: critical }
        annotations: { summary: "a scheduled run of {{ $labels.loop }} is ten minutes overdue" }

      - alert: WasmIterateLoopThrottled
        expr: max by (loop) (wasm_iterate_limit / wasm_iterate_limit_maximum) < 0.5
        for: 30m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.loop }} is held below half of its maximum" }

      - alert: WasmIterateLogDropped
        expr: increase(wasm_iterate_log_records_dropped_total[10m]) > 0
        labels: { severity: warning }
        annotations: { summary: "nothing is reading the log of {{ $labels.instance }}" }
