# promtool test rules infra/prometheus/rules.test.yaml. Each alert is first quiet, and then fires once.
rule_files: [../onceward_infra/prometheus/rules.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'onceward_bare_position_age_seconds{instance="a"}', values: 0 3 70}
      - {series: 'onceward_bare_position_age_seconds{instance="b"}', values: 0 0 65}
    alert_rule_test:
      - {alertname: OncewardBarePosition, eval_time: 1m}
      - alertname: OncewardBarePosition
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: A position has had no stop for 1m 10s.
              runbook: docs/guides/runbook.md#bare_position

  - interval: 1m
    input_series:
      - {series: 'onceward_unknown_order_age_seconds', values: 0 20 80}
    alert_rule_test:
      - {alertname: OncewardUnknownOrder, eval_time: 1m}
      - alertname: OncewardUnknownOrder
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The outcome of an order has been unknown for 1m 20s.
              runbook: docs/guides/runbook.md#unknown_order

  - interval: 1m
    input_series:
      - {series: 'onceward_unverified_account_age_seconds', values: 0+60x5}
    alert_rule_test:
      - {alertname: OncewardAccountUnverified, eval_time: 2m}
      - alertname: OncewardAccountUnverified
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: An account has not been read for 3m 0s.
              runbook: docs/guides/runbook.md#unreachable

  - interval: 1m
    input_series:
      - {series: 'onceward_alerts{code="unreachable", instance="a"}', values: 0 0 600}
      - {series: 'onceward_alerts{code="unreachable", instance="b"}', values: 0 0 400}
      - {series: 'onceward_alerts{code="halted"}', values: 1 1 1}
    alert_rule_test:
      - {alertname: OncewardNeedsAPerson, eval_time: 1m}
      - alertname: OncewardNeedsAPerson
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, code: unreachable}
            exp_annotations:
              summary: unreachable is firing (1000).
              runbook: docs/guides/runbook.md#unreachable

  - interval: 1m
    input_series:
      - {series: 'onceward_alerts{code="halted"}', values: 0 0 3}
    alert_rule_test:
      - {alertname: OncewardNeedsALook, eval_time: 1m}
      - alertname: OncewardNeedsALook
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, code: halted}
            exp_annotations:
              summary: halted is firing (3).
              runbook: docs/guides/runbook.md#halted

  - interval: 1m
    input_series:
      - {series: 'onceward_ban_remaining_seconds{venue="paper", scope="address"}', values: 0 2 120}
    alert_rule_test:
      - {alertname: OncewardBanned, eval_time: 1m}
      - alertname: OncewardBanned
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, venue: paper}
            exp_annotations:
              summary: paper takes no requests for 2m 0s more.
              runbook: docs/guides/runbook.md#banned

  - interval: 1m
    input_series:
      - {series: 'onceward_rate_budget_used{venue="paper", scope="address"}', values: 0.5x9 0.85x9}
    alert_rule_test:
      - {alertname: OncewardRateBudgetLow, eval_time: 14m}
      - alertname: OncewardRateBudgetLow
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, venue: paper}
            exp_annotations:
              summary: Entries on paper wait for rate budget.
              runbook: docs/guides/runbook.md#rate_budget

  - interval: 1m
    input_series:
      - {series: 'onceward_clock_offset_seconds{venue="paper"}', values: 0.2x4 -3x4}
    alert_rule_test:
      - {alertname: OncewardClockOffset, eval_time: 6m}
      - alertname: OncewardClockOffset
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, venue: paper}
            exp_annotations:
              summary: A clock is 3s from that of paper.
              runbook: docs/guides/runbook.md#clock_skew

  - interval: 1m
    input_series:
      - {series: 'onceward_lag_seconds{topic="orders"}', values: 0 15 1 20 40}
    alert_rule_test:
      - {alertname: OncewardLagging, eval_time: 3m}
      - alertname: OncewardLagging
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, topic: orders}
            exp_annotations:
              summary: Records wait 40s in orders.
              runbook: docs/guides/runbook.md#lag

  - interval: 1m
    input_series:
      - {series: 'onceward_fill_to_stop_seconds_bucket{le="1"}', values: 0+10x20 200x20}
      - {series: 'onceward_fill_to_stop_seconds_bucket{le="10"}', values: 0+10x41}
      - {series: 'onceward_fill_to_stop_seconds_bucket{le="+Inf"}', values: 0+10x41}
    alert_rule_test:
      - {alertname: OncewardSlowStops, eval_time: 20m}
      - alertname: OncewardSlowStops
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: One fill in ten waits over 5 s for its stop.
              runbook: docs/guides/runbook.md#slow_stops

  - interval: 1m
    input_series:
      - {series: 'onceward_ready{service="dedup"}', values: 1x6}
      - {series: 'onceward_ready{service="reconciler"}', values: 1x6}
      - {series: 'onceward_ready{service="gateway"}', values: 1x6}
      - {series: 'onceward_ready{service="placement", instance="a"}', values: 1 0x5}
      - {series: 'onceward_ready{service="placement", instance="b"}', values: 1 1 1 1 stale}
    alert_rule_test:
      - {alertname: OncewardServiceDown, eval_time: 3m}
      - alertname: OncewardServiceDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, service: placement}
            exp_annotations:
              summary: No placement is ready.
              runbook: docs/guides/runbook.md#service_down

  - interval: 1m
    input_series:
      - {series: 'onceward_healthy{service="dedup", instance="a"}', values: 1 1 0}
    alert_rule_test:
      - {alertname: OncewardWedged, eval_time: 1m}
      - alertname: OncewardWedged
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, service: dedup, instance: a}
            exp_annotations:
              summary: dedup at a makes no progress.
              runbook: docs/guides/runbook.md#wedged

  - interval: 1m
    input_series:
      - {series: 'onceward_dead_letters_total', values: 0 0 1}
    alert_rule_test:
      - {alertname: OncewardDeadLetters, eval_time: 1m}
      - alertname: OncewardDeadLetters
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A sender's signals cannot be used.
              runbook: docs/guides/runbook.md#dead_letters

  - interval: 1m
    input_series:
      - {series: 'onceward_webhook_posts_total{outcome="failed"}', values: 0 1x9 2+2x9}
    alert_rule_test:
      - {alertname: OncewardWebhookFailing, eval_time: 10m}
      - alertname: OncewardWebhookFailing
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The alert webhook takes no messages.
              runbook: docs/guides/runbook.md#webhook_failing

  - interval: 1m
    input_series:
      - {series: 'onceward_config_refused', values: 0 1 1 1}
      - {series: 'onceward_log_dropped_total', values: 0 0 0 7}
      - {series: 'onceward_gateway_refusals_total{reason="forbidden"}', values: 0 0 0 1}
      - {series: 'onceward_gateway_refusals_total{reason="unauthorized"}', values: 0 1 2 3}
    alert_rule_test:
      - {alertname: OncewardConfigRefused, eval_time: 1m}
      - {alertname: OncewardLogDropped, eval_time: 2m}
      - {alertname: OncewardSignalsRefused, eval_time: 2m}
      - alertname: OncewardConfigRefused
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A change to the config is refused, and the old one stays.
              runbook: docs/guides/runbook.md#config_refused
      - alertname: OncewardLogDropped
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Log lines are dropped, since nothing reads them in time.
              runbook: docs/guides/runbook.md#log_dropped
      - alertname: OncewardSignalsRefused
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, reason: forbidden}
            exp_annotations:
              summary: "The gateway refuses signals: forbidden."
              runbook: docs/guides/runbook.md#signals_refused
