# Alert rules for `tidemark run --metrics-file` or `--metrics-addr`. See docs/guide/operating.md.
# The durations suit a recipe that runs at least every 15 minutes.
groups:
  - name: tidemark
    rules:
      - alert: TidemarkRecipeFailing
        expr: tidemark_recipe_failing == 1
        for: 20m
        labels:
          severity: warning
        annotations:
          summary: The runs of {{ $labels.recipe }} keep failing.
          description: Run `tidemark status` on the recipe to see which streams fail, and why.

      # This also fires if nothing runs any more, since the file or the endpoint keeps its last timestamps.
      - alert: TidemarkStreamStale
        expr: time() - (tidemark_stream_current_as_of_timestamp_seconds > 0) > 3600
        labels:
          severity: critical
        annotations:
          summary: The copy of {{ $labels.stream }} in {{ $labels.recipe }} is more than an hour behind.

      - alert: TidemarkNeverSucceeded
        expr: tidemark_recipe_last_success_timestamp_seconds == 0
        for: 6h
        labels:
          severity: warning
        annotations:
          summary: No run of {{ $labels.recipe }} has succeeded yet.

      - alert: TidemarkMetricsMissing
        expr: max by (recipe) (last_over_time(tidemark_recipe_failing[1d])) unless on (recipe) tidemark_recipe_failing
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: The metrics of {{ $labels.recipe }} have stopped coming.
