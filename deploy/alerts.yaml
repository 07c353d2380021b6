# Example rules for Prometheus: list this file under `rule_files`, and name the scrape job `agentsd`.
groups:
  - name: agentsd
    rules:
      - alert: AgentsdDown
        expr: up{job="agentsd"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer, or refuses the metrics token."
      - alert: AgentsdAgentDown
        expr: agentsd_agent_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.agent }} is suspended or could not start. `agentsd status` says why."
      - alert: AgentsdConfigRejected
        expr: agentsd_config_ok == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An edit to {{ $labels.agent }} is rejected. `agentsd status` shows the error."
      - alert: AgentsdTurnsFailing
        expr: >-
          sum without (result) (rate(agentsd_turns_total{result="failed"}[15m]))
          / sum without (result) (rate(agentsd_turns_total[15m])) > 0.2
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the turns of {{ $labels.agent }} fail."
      - alert: AgentsdToolsFailing
        expr: rate(agentsd_tool_errors_total[15m]) / rate(agentsd_tool_calls_total[15m]) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the tool calls of {{ $labels.agent }} fail."
      - alert: AgentsdMcpServerDown
        expr: agentsd_mcp_servers_down > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }} can't reach an MCP server."
      - alert: AgentsdRolledBack
        expr: increase(agentsd_reloads_total{source="rollback"}[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.agent }} was rolled back. `agentsd log` says by whom."
      - alert: AgentsdSyncFailing
        expr: agentsd_sync_ok == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} can't sync, or refuses the branch's tip."
      - alert: AgentsdSyncStale
        expr: agentsd_sync_age_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has not fetched for 15 minutes."
      - alert: AgentsdCommitsUnpushed
        expr: agentsd_unpushed_commits > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} commits exist on {{ $labels.instance }} alone."
