# Copy to .github/workflows/agents.yml in the repository that holds your agents, and set there:
#   variable RUNTIME_GIT_URL  the git URL of agentsd itself, ending in @TAG or @COMMIT
#   variable DAEMON_URL       optional: the daemon to wait for after a merge
#   secret   AGENTSD_TOKEN    a token of that daemon, from `agentsd tokens create ci --role viewer`
#   secret   OPENAI_API_KEY   or whichever variables the agents that have checks or cases need; list them in the step Test
name: agents

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  AGENTSD_DIR: . # The daemon's --path, if it has one.
  AGENTSD_BRANCH: main
  AGENTSD_PUSH_BRANCH: agentsd/live
  RUNTIME_GIT_URL: ${{ vars.RUNTIME_GIT_URL }}

jobs:
  plan:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # Every branch, since the plan compares with the live one.
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install
        run: pip install "git+${RUNTIME_GIT_URL:?set this repository variable}"
      - name: Check
        run: agentsd check
      - name: Plan
        shell: bash # With pipefail, so that a rejected plan fails the step.
        run: |
          agentsd plan HEAD | tee "$RUNNER_TEMP/plan.txt"
          sed 's/^/    /' "$RUNNER_TEMP/plan.txt" >> "$GITHUB_STEP_SUMMARY"
      # Checks and cases run on the real model, and fail without its key. This step also installs the pull request's
      # requirements, and runs its Python and MCP servers, so give it keys of its own, and never the daemon's token.
      - name: Test
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: agentsd test --against "origin/$AGENTSD_BRANCH" --markdown >> "$GITHUB_STEP_SUMMARY"

  wait:
    if: github.event_name == 'push' && vars.DAEMON_URL != ''
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install
        run: pip install "git+${RUNTIME_GIT_URL:?set this repository variable}"
      - name: Wait
        env:
          AGENTSD_TOKEN: ${{ secrets.AGENTSD_TOKEN }}
          DAEMON_URL: ${{ vars.DAEMON_URL }}
        run: agentsd wait "$GITHUB_SHA" --url "$DAEMON_URL" --until-rollout --timeout 300
