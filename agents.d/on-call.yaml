# Triages Prometheus alerts with the team's runbooks, and sums up each night. docs/on-call.md walks through it.
description: First responder for production alerts.
model: ${AGENTSD_MODEL:-echo}

instructions: |
  You are the first responder for production alerts. For each firing alert, look up its runbook, then answer in at
  most five lines: what is broken, how bad it is, and the next step. For a resolved alert, say so in one line.
  When a person tells you something that will matter next time, store it as a memory.

tools:
  runbook:
    description: The team's runbook for an alert, by its alertname.
    code: |
      RUNBOOKS = {
          "HighErrorRate": "Check the last deploy. If it is under an hour old, roll it back, then page its author.",
          "DiskAlmostFull": "Delete archives older than 14 days from /var/backups. Above 95%, page the database team.",
          "CertificateExpiring": "Not urgent before 7 days. Rerun the renewal job, and open a ticket if it fails.",
      }

      def run(alertname: str):
          return RUNBOOKS.get(alertname, "There is no runbook. There are ones for: " + ", ".join(RUNBOOKS))

triggers:
  alerts:
    type: webhook
    auth: bearer
    secret: ${ALERTMANAGER_TOKEN:-}   # while it is unset, only the operator's token opens the hook
    message: Alertmanager reports the following. Triage it.
    conversation: pager
    notify: ${ON_CALL_NOTIFY_URL:-}   # any URL that takes JSON
    slack_channel: ${ON_CALL_CHANNEL:-}   # each reply begins a thread there
  nightly:
    type: cron
    cron_expression: "0 7 * * *"
    timezone: Europe/Berlin
    message: Sum up the night's alerts for the morning shift. Say which are still firing.
    conversation: pager               # the same one, so that it sees the alerts
    notify: ${ON_CALL_NOTIFY_URL:-}
    slack_channel: ${ON_CALL_CHANNEL:-}
  team:
    type: slack
    bot_token: ${SLACK_BOT_TOKEN:-}   # while it is unset, this trigger is off
    app_token: ${SLACK_APP_TOKEN:-}
    base_url: ${SLACK_API_URL:-https://slack.com/api/}

execution_mode: open
open_mode:
  allow_memory_management: true

# An alert storm must not become a bill.
budget:
  max_runs_per_day: 300
  max_tool_calls_per_run: 10
  max_tokens_per_day: 2000000
health:
  max_consecutive_failures: 5
  resume_after: 300
