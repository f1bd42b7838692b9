# For `promtool test rules`. Time starts at 0, and the recipe's last success is at 60 s.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - series: tidemark_recipe_failing{recipe="shop"}
        values: 0x9 1x70
      - series: tidemark_stream_current_as_of_timestamp_seconds{recipe="shop", stream="orders"}
        values: 60x80
      - series: tidemark_stream_current_as_of_timestamp_seconds{recipe="shop", stream="new"}
        values: 0x80
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="TidemarkRecipeFailing"}', value: 1}
          - {labels: '{alertname="TidemarkStreamStale"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 100m
        exp_samples:
          - {labels: '{alertname="TidemarkMetricsMissing"}', value: 1}
