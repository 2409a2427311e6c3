# One alert for each cause, never for each account. The thresholds suit the default [policy].
groups:
  - name: onceward
    rules:
      - alert: OncewardBarePosition
        expr: max(onceward_bare_position_age_seconds) > 10
        labels: {severity: critical}
        annotations:
          summary: A position has had no stop for {{ $value | humanizeDuration }}.
          runbook: docs/guides/runbook.md#bare_position

      - alert: OncewardUnknownOrder
        expr: max(onceward_unknown_order_age_seconds) > 40
        labels: {severity: critical}
        annotations:
          summary: The outcome of an order has been unknown for {{ $value | humanizeDuration }}.
          runbook: docs/guides/runbook.md#unknown_order

      - alert: OncewardAccountUnverified
        expr: max(onceward_unverified_account_age_seconds) > 120
        labels: {severity: warning}
        annotations:
          summary: An account has not been read for {{ $value | humanizeDuration }}.
          runbook: docs/guides/runbook.md#unreachable

      # Bare positions, unknown orders and clocks have rules of their own, which also hold while placement is dead.
      - alert: OncewardNeedsAPerson
        expr: >-
          sum by (code) (onceward_alerts{code!~"bare_position|unknown_order|clock_skew|halted|target_failing"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.code }} is firing ({{ $value }})."
          runbook: docs/guides/runbook.md#{{ $labels.code }}

      - alert: OncewardNeedsALook
        expr: sum by (code) (onceward_alerts{code=~"halted|target_failing"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.code }} is firing ({{ $value }})."
          runbook: docs/guides/runbook.md#{{ $labels.code }}

      - alert: OncewardBanned
        expr: max by (venue) (onceward_ban_remaining_seconds) > 10
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.venue }} takes no requests for {{ $value | humanizeDuration }} more."
          runbook: docs/guides/runbook.md#banned

      - alert: OncewardRateBudgetLow
        expr: max by (venue) (max_over_time(onceward_rate_budget_used[1m])) >= 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Entries on {{ $labels.venue }} wait for rate budget.
          runbook: docs/guides/runbook.md#rate_budget

      - alert: OncewardClockOffset
        expr: max by (venue) (abs(onceward_clock_offset_seconds)) > 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A clock is {{ $value | humanizeDuration }} from that of {{ $labels.venue }}.
          runbook: docs/guides/runbook.md#clock_skew

      - alert: OncewardLagging
        expr: max by (topic) (onceward_lag_seconds) > 10
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: Records wait {{ $value | humanizeDuration }} in {{ $labels.topic }}.
          runbook: docs/guides/runbook.md#lag

      - alert: OncewardSlowStops
        expr: histogram_quantile(0.9, sum by (le) (rate(onceward_fill_to_stop_seconds_bucket[15m]))) > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: One fill in ten waits over 5 s for its stop.
          runbook: docs/guides/runbook.md#slow_stops

      - alert: OncewardServiceDown
        expr: >-
          label_replace(absent(onceward_ready{service="dedup"} == 1), "service", "dedup", "", "")
          or label_replace(absent(onceward_ready{service="placement"} == 1), "service", "placement", "", "")
          or label_replace(absent(onceward_ready{service="reconciler"} == 1), "service", "reconciler", "", "")
          or label_replace(absent(onceward_ready{service="gateway"} == 1), "service", "gateway", "", "")
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: No {{ $labels.service }} is ready.
          runbook: docs/guides/runbook.md#service_down

      - alert: OncewardWedged
        expr: onceward_healthy == 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }} at {{ $labels.instance }} makes no progress."
          runbook: docs/guides/runbook.md#wedged

      - alert: OncewardConfigRefused
        expr: sum(onceward_config_refused) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A change to the config is refused, and the old one stays.
          runbook: docs/guides/runbook.md#config_refused

      - alert: OncewardSignalsRefused
        expr: sum by (reason) (increase(onceward_gateway_refusals_total{reason!="unauthorized"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The gateway refuses signals: {{ $labels.reason }}."
          runbook: docs/guides/runbook.md#signals_refused

      - alert: OncewardLogDropped
        expr: sum(increase(onceward_log_dropped_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Log lines are dropped, since nothing reads them in time.
          runbook: docs/guides/runbook.md#log_dropped

      - alert: OncewardDeadLetters
        expr: sum(increase(onceward_dead_letters_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A sender's signals cannot be used.
          runbook: docs/guides/runbook.md#dead_letters

      - alert: OncewardWebhookFailing
        expr: sum(increase(onceward_webhook_posts_total{outcome="failed"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The alert webhook takes no messages.
          runbook: docs/guides/runbook.md#webhook_failing
