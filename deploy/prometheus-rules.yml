groups:
  - name: orchestrator
    rules:
      - alert: OrchestratorDown
        expr: absent(up{job="orchestrator"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No node answers, so nothing is started and no <Alert> is sent"}
      - alert: OrchestratorWorkHeldUp
        expr: max by (kind) (orchestrator_health_problems{kind!="endpoint"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "A problem of the kind {{ $labels.kind }} keeps work from going; see orchestrator status"}
      - alert: OrchestratorRunsInDoubt
        expr: max(orchestrator_runs{state="unknown"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} runs may or may not have started; resolve them"}
      - alert: OrchestratorRunsFailing
        expr: sum by (identifier) (increase(orchestrator_runs_ended_total{state="failed"}[15m])) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.identifier }} has failed"}
      - alert: OrchestratorRunsOverdue
        expr: max(orchestrator_overdue_runs) > 0
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} runs are past their deadlines"}
      - alert: OrchestratorTimersLate
        expr: >-
          histogram_quantile(0.99,
            sum by (le) (rate(orchestrator_run_lateness_seconds_bucket{origin="timed"}[15m]))) > 30
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Firings start {{ $value | humanizeDuration }} late"}
      - alert: OrchestratorBacklogGrowing
        expr: max(orchestrator_runs{state="queued"}) > 1000 and max(deriv(orchestrator_runs{state="queued"}[15m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} runs are queued, and more keep coming"}
      - alert: OrchestratorNoRecentSuccess
        expr: time() - max by (identifier) (orchestrator_last_success_timestamp_seconds{identifier="BILLING"}) > 26 * 3600
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.identifier }}, a daily job, has not succeeded for 26 hours"}
      - alert: OrchestratorEditRefused
        expr: min(orchestrator_config_last_reload_successful) == 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "An edit stands refused, and a restart would fail on it"}
      - alert: OrchestratorEndpointDown
        expr: min by (endpoint) (orchestrator_endpoint_up) == 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.endpoint }} is backing off"}
      - alert: OrchestratorMessagesRejected
        expr: max(orchestrator_rejected_messages) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} messages could not be used"}
