# Prometheus alert rules. They expect the scrape job to be named wasm-iterate.
groups:
  - name: wasm-iterate
    rules:
      - alert: WasmIterateDown
        expr: up{job="wasm-iterate"} == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} does not answer" }

      - alert: WasmIterateStuck
        expr: wasm_iterate_host_stuck == 1
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} no longer supervises its loops" }

      - alert: WasmIterateNotRunning
        expr: wasm_iterate_host_phase{phase!="running"} == 1
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} is still {{ $labels.phase }}" }

      - alert: WasmIterateFleetUnreachable
        expr: wasm_iterate_host_fleet_unreachable == 1
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} cannot reach its fleet's Postgres or Redis" }

      - alert: WasmIterateReloadRejected
        expr: wasm_iterate_host_reload_rejected == 1
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} rejected its file of loops, and may not start again" }

      - alert: WasmIteratePluginRejected
        expr: wasm_iterate_loop_condition{condition="reload-rejected"} == 1
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.loop }} runs its old plugin, because the new one was rejected" }

      - alert: WasmIterateRolledBack
        expr: wasm_iterate_loop_condition{condition="rolled-back"} == 1
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.loop }} was rolled back" }

      - alert: WasmIterateLoopStalled
        expr: wasm_iterate_loop_condition{condition="stalled"} == 1
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.loop }} cannot start iterations, because its fleet is away" }

      - alert: WasmIterateLoopFlapping
        expr: wasm_iterate_loop_condition{condition="flapping"} == 1
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.loop }} fails now and then" }

      - alert: WasmIterateLoopDenied
        expr: wasm_iterate_loop_condition{condition="denied"} == 1
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.loop }} was denied a call" }

      - alert: WasmIterateLoopGaveUp
        expr: wasm_iterate_gave_up == 1
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.loop }} gave up" }

      # Unlike a test of the last success, this suits hourly and daily loops too.
      - alert: WasmIterateLoopFailing
        expr: wasm_iterate_consecutive_failures >= 3 or time() - wasm_iterate_failing_since_timestamp_seconds > 7200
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
        annotations: { summary: "{{ $labels.loop }} gets no slot" }

      # A time, and not the counter: a host finds runs missed as it starts, before its first scrape.
      - alert: WasmIterateRunMissed
        expr: time() - max by (loop) (wasm_iterate_last_missed_timestamp_seconds > 0) < 1800
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.loop }} missed a scheduled run" }

      - alert: WasmIterateRunOverdue
        expr: time() - max by (loop) (wasm_iterate_next_run_timestamp_seconds) > 600
        labels: { severity: critical }
        annotations: { summary: "a scheduled run of {{ $labels.loop }} is ten minutes overdue" }

      # A limit that moves about its budget is normal. One that is far down, or can go no lower, is not.
      - alert: WasmIterateLoopThrottled
        expr: >
          max by (loop) (wasm_iterate_limit / wasm_iterate_limit_maximum) < 0.5
          or max by (loop) (wasm_iterate_loop_condition{condition="throttled"} and on (loop) wasm_iterate_limit == 1)
        for: 30m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.loop }} is held far down by its database budget" }

      - alert: WasmIterateLogDropped
        expr: increase(wasm_iterate_log_records_dropped_total[10m]) > 0
        labels: { severity: warning }
        annotations: { summary: "nothing is reading the log of {{ $labels.instance }}" }
