# Prometheus rules for ../service.py. Every replica reports the same pooled figures, so they are combined with max.
groups:
  - name: tumour
    rules:
      # The collector has already allowed for chance, so these two need no `for`. The range rides out a missed scrape.
      - alert: ModelWorse
        expr: |
          max by (rule, group, version) (
            max_over_time(tumour_alert_firing[3m]) or max_over_time(tumour_group_alert_firing[3m])
          )
        labels:
          severity: page
        annotations:
          summary: '{{ $labels.rule }} is firing {{ with $labels.group }}in {{ . }}{{ else }}overall{{ end }}'

      - alert: PredictionsDrifted
        expr: |
          max by (rule, group, version) (
            max_over_time(tumour_drift_alert_firing[3m]) or max_over_time(tumour_drift_group_alert_firing[3m])
          )
        labels:
          severity: ticket
        annotations:
          summary: '{{ $labels.rule }} is firing {{ with $labels.group }}in {{ . }}{{ else }}overall{{ end }}'
          description: This comes from predictions alone. Only labels can confirm it.

      # While the store is down or nothing is scraped, the rules above cannot fire.
      - alert: MetricsUnavailable
        expr: min(tumour_store_up) == 0 or absent(tumour_store_up)
        for: 5m
        labels:
          severity: page
        annotations:
          summary: A worker cannot reach the metrics store, or none is being scraped

      - alert: MetricsStoreBehind
        expr: max(tumour_flush_lag_seconds) > 5
        for: 10m
        labels:
          severity: ticket
        annotations:
          summary: Flushes take {{ $value }} s

      - alert: LabelsNotArriving
        expr: max(increase(tumour_join_expired_total[1h])) > max(increase(tumour_join_matched_total[1h]))
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: More predictions and labels expire than pair up, so the metrics may describe an unfair sample

      - record: tumour:precision:1h
        expr: |
          max by (version) (increase(tumour_confusion_total{outcome="tp"}[1h]))
            / max by (version) (sum by (instance, version) (increase(tumour_confusion_total{outcome=~"tp|fp"}[1h])))
