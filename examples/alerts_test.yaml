# promtool test rules examples/alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - name: all is well, though one of two daemons is down and a table is late for a moment
    interval: 1m
    input_series:
      - {series: 'up{job="mqtd", instance="a"}', values: 1+0x60}
      - {series: 'up{job="mqtd", instance="b"}', values: 0+0x60}
      - {series: 'mqtd_database_up{instance="a"}', values: 1+0x60}
      - {series: 'mqtd_table_state{instance="a", table="t", state="late"}', values: _x38 1 1 1}
      - {series: 'mqtd_size_bytes{instance="a", table="t", part="table"}', values: 9e9+0x60}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 40m, exp_samples: []}

  - name: each fault fires once, however many daemons see it
    interval: 1m
    input_series:
      - {series: 'up{job="mqtd", instance="a"}', values: 0+0x60}
      - {series: 'mqtd_database_up{instance="a"}', values: 0+0x60}
      - {series: 'mqtd_table_state{instance="a", table="t", state="late"}', values: 1+0x60}
      - {series: 'mqtd_table_state{instance="b", table="t", state="late"}', values: 1+0x60}
      - {series: 'mqtd_table_state{instance="a", table="u", state="failed"}', values: 1+0x60}
      - {series: 'mqtd_table_state{instance="a", table="v", state="gap"}', values: 1+0x60}
      - {series: 'mqtd_size_bytes{instance="a", table="w", part="log"}', values: 2e9+0x60}
      - {series: 'mqtd_wal_held_bytes{instance="a"}', values: 5e9+0x60}
    promql_expr_test:
      - expr: sum by (alertname, table) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="MqtdDown"}', value: 1}
          - {labels: '{alertname="MqtdCannotReachDatabase"}', value: 1}
          - {labels: '{alertname="MqtdTableLate", table="t"}', value: 1}
          - {labels: '{alertname="MqtdTableFailing", table="u"}', value: 1}
          - {labels: '{alertname="MqtdTableHasGap", table="v"}', value: 1}
          - {labels: '{alertname="MqtdLogLarge", table="w"}', value: 1}
          - {labels: '{alertname="MqtdHoldsWAL"}', value: 1}
