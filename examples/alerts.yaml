# Alert rules for Prometheus. They expect the job that scrapes mqtd run to be named mqtd.
# Every daemon reports the same states, so each rule leaves out the instance.
groups:
  - name: mqtd
    rules:
      - alert: MqtdDown
        expr: absent(up{job="mqtd"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No mqtd daemon answers, so nothing is refreshed on time.

      - alert: MqtdCannotReachDatabase
        expr: max without (instance) (mqtd_database_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: mqtd cannot read its tables' states. Its log says why.

      - alert: MqtdTableFailing
        expr: max without (instance, state) (mqtd_table_state{state=~"failed|broken"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.table }} cannot be refreshed. mqtd status shows the error."

      - alert: MqtdTableLate
        expr: max without (instance, state) (mqtd_table_state{state="late"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} is behind its target lag or schedule. mqtd history shows what its refreshes take."

      - alert: MqtdTableHasGap
        expr: max without (instance, state) (mqtd_table_state{state="gap"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} has missed changes. Enable its triggers if they are off, and refresh it."

      - alert: MqtdLogLarge
        expr: max without (instance, part) (mqtd_size_bytes{part="log"}) > 1024 ^ 3
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The changes captured for {{ $labels.table }} take over 1 GB. Look for a table that is paused or never refreshed."

      - alert: MqtdHoldsWAL
        expr: max without (instance) (mqtd_wal_held_bytes) > 4 * 1024 ^ 3
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: mqtd's replication slot holds back over 4 GB of WAL, which can fill the server's disk.
