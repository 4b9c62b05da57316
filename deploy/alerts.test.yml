# promtool test rules deploy/alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: each alert fires for its own trouble, and none for a healthy loop or a standby
    interval: 1m
    input_series:
      - { series: 'up{job="wasm-iterate",instance="a"}', values: 1x40 }
      - { series: 'up{job="wasm-iterate",instance="b"}', values: 1x30 0x10 }
      - { series: 'wasm_iterate_gave_up{loop="fine"}', values: 0x40 }
      - { series: 'wasm_iterate_gave_up{loop="dead"}', values: 0x35 1x5 }
      - { series: 'wasm_iterate_consecutive_failures{loop="fine"}', values: 0x37 3 4 5 }
      - { series: 'wasm_iterate_consecutive_failures{loop="failing"}', values: 0+1x40 }
      - { series: 'wasm_iterate_deferred_lanes{loop="starved"}', values: 2x40 }
      - { series: 'wasm_iterate_running_lanes{loop="starved"}', values: 0x40 }
      - { series: 'wasm_iterate_iterations_total{loop="starved"}', values: 7x40 }
      - { series: 'wasm_iterate_deferred_lanes{loop="singleton",instance="a"}', values: 0x40 }
      - { series: 'wasm_iterate_deferred_lanes{loop="singleton",instance="b"}', values: 1x40 }
      - { series: 'wasm_iterate_running_lanes{loop="singleton"}', values: 0x40 }
      - { series: 'wasm_iterate_iterations_total{loop="singleton"}', values: 7x40 }
      - { series: 'wasm_iterate_limit{loop="fine"}', values: 8x40 }
      - { series: 'wasm_iterate_limit_maximum{loop="fine"}', values: 10x40 }
      - { series: 'wasm_iterate_limit{loop="greedy"}', values: 2x40 }
      - { series: 'wasm_iterate_limit_maximum{loop="greedy"}', values: 10x40 }
      - { series: 'wasm_iterate_log_records_dropped_total{instance="a"}', values: 0x35 9x5 }
      - { series: 'wasm_iterate_log_records_dropped_total{instance="b"}', values: 9x40 }
      - { series: 'wasm_iterate_last_missed_timestamp_seconds{loop="fine"}', values: 0x40 }
      - { series: 'wasm_iterate_last_missed_timestamp_seconds{loop="long-ago"}', values: 60x40 }
      - { series: 'wasm_iterate_last_missed_timestamp_seconds{loop="restarted"}', values: _x35 2100x5 }
      - { series: 'wasm_iterate_next_run_timestamp_seconds{loop="fine",instance="a"}', values: 60+60x40 }
      - { series: 'wasm_iterate_next_run_timestamp_seconds{loop="fine",instance="cut-off"}', values: 60x40 }
      - { series: 'wasm_iterate_next_run_timestamp_seconds{loop="stuck"}', values: 1500x40 }
    alert_rule_test:
      - eval_time: 40m
        alertname: WasmIterateRunMissed
        exp_alerts:
          - exp_labels: { severity: warning, loop: restarted }
            exp_annotations: { summary: restarted missed a scheduled run }
      - eval_time: 40m
        alertname: WasmIterateRunOverdue
        exp_alerts:
          - exp_labels: { severity: critical, loop: stuck }
            exp_annotations: { summary: a scheduled run of stuck is ten minutes overdue }
      - eval_time: 40m
        alertname: WasmIterateDown
        exp_alerts:
          - exp_labels: { severity: critical, job: wasm-iterate, instance: b }
            exp_annotations: { summary: b does not answer }
      - eval_time: 40m
        alertname: WasmIterateLoopGaveUp
        exp_alerts:
          - exp_labels: { severity: critical, loop: dead }
            exp_annotations: { summary: dead gave up }
      - eval_time: 40m
        alertname: WasmIterateLoopFailing
        exp_alerts:
          - exp_labels: { severity: warning, loop: failing }
            exp_annotations: { summary: failing keeps failing }
      - eval_time: 40m
        alertname: WasmIterateLoopStarved
        exp_alerts:
          - exp_labels: { severity: warning, loop: starved }
            exp_annotations: { summary: "starved gets no slot" }
      - eval_time: 40m
        alertname: WasmIterateLoopThrottled
        exp_alerts:
          - exp_labels: { severity: warning, loop: greedy }
            exp_annotations: { summary: greedy is held far down by its database budget }
      - eval_time: 40m
        alertname: WasmIterateLogDropped
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: nothing is reading the log of a }
