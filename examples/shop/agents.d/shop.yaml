# The shop's agent. `echo` is an offline stand-in; set AGENTSD_MODEL for a real model.
model: ${AGENTSD_MODEL:-echo}
instructions: You help the customers of a tea shop. Be brief, and write plain text.
users: {required: true}
tools:
  track_parcel: {file: "shop/orders.py:track_parcel"}
  cancel_order: {file: "shop/orders.py:cancel_order"}
tool_rules:
  # `bind` takes the customer from her token, so the model can't name another.
  track_parcel: {show: true, bind: {customer: user.id}}
  cancel_order: {approval: true, approver: user, bind: {customer: user.id}}
client_tools: [show_product]  # public/chat.js describes it and runs it
handoff: true
budget:
  per_user: {max_runs_per_day: 500}
