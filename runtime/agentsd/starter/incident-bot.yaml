# Save this file and the running agent changes. `agentsd schema` lists every key.
description: Helps whoever is on call, and may rewrite its own instructions.

# echo is an offline stand-in. For a real model: export AGENTSD_MODEL=openai:gpt-6-luna
model: ${AGENTSD_MODEL:-echo}

instructions: |
  You are a terse incident responder. Ask for the facts you lack, then give the next step.

# What the agent changes about itself is a commit to overlays/incident-bot.yaml.
execution_mode: open
open_mode:
  allow_identity_change: true
  max_rebuilds: 5
