# promtool test rules examples/prometheus/rules_test.yml
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: two replicas page once, through a missed scrape, until the alert recovers
    interval: 1m
    input_series:
      - series: tumour_alert_firing{instance="a", rule="f1<reference-0.05"}
        values: _ _ 1 1 stale 1 stale
      - series: tumour_alert_firing{instance="b", rule="f1<reference-0.05"}
        values: _ _ 1 1 stale 1 stale
      - series: tumour_group_alert_firing{instance="a", rule="f1<reference-0.05", group="north"}
        values: _ _ 1 1 stale 1 stale
    alert_rule_test:
      - {eval_time: 1m, alertname: ModelWorse}
      - eval_time: 4m
        alertname: ModelWorse
        exp_alerts:
          - exp_labels: {severity: page, rule: f1<reference-0.05}
            exp_annotations: {summary: f1<reference-0.05 is firing overall}
          - exp_labels: {severity: page, rule: f1<reference-0.05, group: north}
            exp_annotations: {summary: f1<reference-0.05 is firing in north}
      - {eval_time: 4m, alertname: PredictionsDrifted}
      - {eval_time: 10m, alertname: ModelWorse}

  - name: drift in one group
    interval: 1m
    input_series:
      - series: tumour_drift_group_alert_firing{rule="psi>0.25", group="south", version="2"}
        values: 1 1
    alert_rule_test:
      - eval_time: 1m
        alertname: PredictionsDrifted
        exp_alerts:
          - exp_labels: {severity: ticket, rule: psi>0.25, group: south, version: "2"}
            exp_annotations:
              summary: psi>0.25 is firing in south
              description: This comes from predictions alone. Only labels can confirm it.

  - name: a short outage is ridden out, and a long one or silence pages
    interval: 1m
    input_series:
      - series: tumour_store_up{instance="a"}
        values: 1 0 0 1 0x9 1 1 stale
    alert_rule_test:
      - {eval_time: 2m, alertname: MetricsUnavailable}
      - eval_time: 10m
        alertname: MetricsUnavailable
        exp_alerts: &unavailable
          - exp_labels: {severity: page}
            exp_annotations: {summary: "A worker cannot reach the metrics store, or none is being scraped"}
      - {eval_time: 15m, alertname: MetricsUnavailable}
      - {eval_time: 25m, alertname: MetricsUnavailable, exp_alerts: *unavailable}

  - name: a slow store, and labels that stop
    interval: 1m
    input_series:
      - series: tumour_flush_lag_seconds
        values: 0.01x9 8x20
      - series: tumour_join_matched_total
        values: 0+100x60 6000x90
      - series: tumour_join_expired_total
        values: 0+1x60 60+100x90
    alert_rule_test:
      - {eval_time: 15m, alertname: MetricsStoreBehind}
      - eval_time: 25m
        alertname: MetricsStoreBehind
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations: {summary: Flushes take 8 s}
      - {eval_time: 60m, alertname: LabelsNotArriving}
      - eval_time: 120m
        alertname: LabelsNotArriving
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: More predictions and labels expire than pair up, so the metrics may describe an unfair sample

  - name: replicas are not counted twice
    interval: 1m
    input_series:
      - {series: 'tumour_confusion_total{instance="a", outcome="tp"}', values: 0+3x60}
      - {series: 'tumour_confusion_total{instance="a", outcome="fp"}', values: 0+1x60}
      - {series: 'tumour_confusion_total{instance="b", outcome="tp"}', values: 0+3x60}
      - {series: 'tumour_confusion_total{instance="b", outcome="fp"}', values: 0+1x60}
    promql_expr_test:
      - expr: round(tumour:precision:1h, 0.01)
        eval_time: 60m
        exp_samples: [{labels: "{}", value: 0.75}]
