"""What `record.py` adds for a release that has users, waiting calls and rollouts, as 51982bc was the first to.

`use` leaves this behind. Ann's words all have `ANN` in them, so that a test can look for what is left of her.

    desk     has no `users`. `walk-in` names no user; `named` and `chat:ticket-9` name Ann; `mixed` names Ann and Bob.
             It has a memory of the agent's scope and one of a conversation's, and a delegate, `shipping`.
    shop     requires users, and has a child, `shop.helper`. Ann and Bob each have a conversation and a memory. Ann has
             an image, a summary, a rating that the trigger `review` has read, and a refund each approved and rejected.
             Bob's refund waits, and so does a call of the delegate that answered him.
    learner  has a rejected proposal that quotes Ann, and a pending one from Bob's conversation.

`change` leaves a rollout running on `trial`, an aborted edit held on `held`, and `pinned` on an earlier shared file.
"""

import base64
import time
from functools import partial

ANN = "Lindenweg"
CROWD = [f"visitor-{number}" for number in range(12)]
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
PIXEL_BYTES = base64.b64decode(PIXEL)
# Nothing may expire, however old the recording is.
ROLLOUT = "rollout: {steps: [50], score_after: 0.1, max_hours: 200000}\n"
RULE = "{approval: true, expires_after: 1000000000}"
CHANGING = {
    "trial.yaml": "instructions: Be stable.\n" + ROLLOUT,
    "held.yaml": "instructions: Be stable.\n" + ROLLOUT,
    "pinned.yaml": "instructions_file: prompts/shared.md\n",
    "sharing.yaml": "instructions_file: prompts/shared.md\n",
    "prompts/shared.md": "Be early.\n",
}
FILES = CHANGING | {
    "desk.yaml": """\
        instructions: Greet.
        execution_mode: open
        open_mode: {allow_memory_management: true}
        delegates: {shipping: Parcels.}
        """,
    "shop.yaml": f"""\
        instructions: Sell.
        users: {{required: true}}
        memory: {{scope: user}}
        execution_mode: open
        open_mode: {{allow_memory_management: true, allow_feedback_review: true}}
        conversation_max_messages: 8
        conversation_summary: true
        budget: {{per_user: {{max_runs_per_day: 100}}}}
        delegates: {{shipping: Parcels.}}
        processes: {{helper: {{instructions: Help.}}}}
        tools: {{refund: {{file: "payments/refunds.py:refund"}}}}
        tool_rules: {{refund: {RULE[:-1]}, bind: {{customer: user.id}}}}}}
        triggers: {{review: {{type: webhook, trusted: true, message: /review_feedback}}}}
        """,
    "shipping.yaml": f"""\
        instructions: Ship.
        tools: {{reroute: {{code: "def run(to: str): return 'Rerouted to ' + to"}}}}
        tool_rules: {{reroute: {RULE}}}
        """,
    "learner.yaml": """\
        instructions: Learn.
        users: {required: true}
        execution_mode: open
        open_mode: {allow_identity_change: true, require_approval: true}
        """,
    "payments/refunds.py": '''\
        def refund(customer: str, amount: int) -> str:
            """Pay money back."""
            return f"Refunded {amount} to {customer}."
        ''',
}


def say(daemon, agent, content, conversation, user=None, token=None):
    """Returns the completion."""
    headers = {"Authorization": f"Bearer {token}"} if token else None
    response = daemon.post_chat(agent, content, conversation, headers, **({"user": user} if user else {}))
    assert response.status_code == 200, response.text
    return response.json()


def text(completion):
    return completion["choices"][0]["message"]["content"]


def post(daemon, path, **body):
    return daemon.http.post(path, json=body).raise_for_status().json()


def use(daemon):
    """Returns the named tokens."""
    from support.daemon import CHAT_TOKEN
    from support.directory import call, modify
    from support.waiting import wait_for

    def expect(agent, message, answer, *where):
        completion = say(daemon, agent, message, *where)
        assert answer in text(completion), completion
        return completion

    def until_said(agent, conversation, words):
        def last():
            return daemon.http.get(f"/api/agents/{agent}/conversations/{conversation}").json().get("messages", [])[-1:]

        wait_for(lambda: any(each["role"] == "assistant" and words in each["content"] for each in last()))

    expect("desk", call("store_memory", content="The shop opens at nine."), "Stored", "walk-in")
    expect("desk", call("ask_shipping", message="When is the pickup?"), "Ship.", "walk-in")
    expect("desk", f"I live in {ANN} 1.", ANN, "named", "ann")
    expect("desk", call("store_memory", content=f"She lives in {ANN} 2."), "Stored", "ticket-9", "ann", CHAT_TOKEN)
    expect("desk", f"Send it to {ANN} 3.", ANN, "mixed", "ann")
    expect("desk", "And mine to Birkenweg.", "Birkenweg", "mixed", "bob")

    ann, bob = ("order-1", "ann", CHAT_TOKEN), ("order-2", "bob", CHAT_TOKEN)
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}"}}
    rated = expect("shop", [{"type": "text", "text": f"My door in {ANN} 4."}, image], "1 image", *ann)
    post(daemon, "/v1/feedback", id=rated["id"], score=0, comment=f"Nobody came to {ANN} 5.", user="ann")
    expect("shop", call("store_memory", content=f"Her parcels go to {ANN} 6."), "Stored", *ann)
    expect("shop", call("ask_shipping", message=f"Is it in {ANN} 7?"), "Ship.", *ann)
    for amount, decision, outcome in ((20, "approve", "Refunded 20 to ann"), (900, "reject", "Too much.")):
        expect("shop", call("refund", amount=amount), "Pending", *ann)
        reason = {"reason": "Too much."} if decision == "reject" else {}
        post(daemon, f"/api/calls/{daemon.get('/api/calls')[0]['id']}/{decision}", by="Maria", **reason)
        until_said("shop", "chat:order-1", outcome)
    wait_for(lambda: daemon.get("/api/agents/shop/conversations/chat:order-1")["summary"])
    expect("shop", call("store_memory", content="His parcels go to Birkenweg."), "Stored", *bob)
    expect("shop", call("refund", amount=30), "Pending", *bob)
    expect("shop", call("ask_shipping", message=call("reroute", to="Birkenweg")), "Pending", *bob)
    expect("shop.helper", f"Help me in {ANN} 8.", "Help.", "aside", "ann", CHAT_TOKEN)
    daemon.http.post("/hooks/shop/review").raise_for_status()
    until_said("shop", "trigger:review", ANN)

    expect("learner", modify(f"Deliver to {ANN} 9."), "Pending approval", "lesson-1", "ann")
    post(daemon, f"/api/proposals/{daemon.status('learner')['proposals'][0]}/reject", reason="Private.", by="Maria")
    expect("learner", modify("Learn faster."), "Pending approval", "lesson-2", "bob")

    roles = {"maria": {"role": "approver", "agents": ["shop"]}, "auditor": {"role": "viewer"}, "gone": {"role": "chat"}}
    tokens = {name: post(daemon, "/api/tokens", name=name, **role)["token"] for name, role in roles.items()}
    daemon.http.delete("/api/tokens/gone").raise_for_status()
    return tokens


def change(daemon, edit):
    """`edit(files)` makes a person's edit, and returns once it is live. Returns the side that each of `CROWD` got."""
    from support.waiting import wait_for

    early = daemon.get("/api/agents/pinned/log")[-1]["commit"]
    for step in (
        partial(edit, {"prompts/shared.md": "Be late.\n"}),
        partial(post, daemon, "/api/agents/pinned/rollback", to=early),
        partial(edit, {"held.yaml": "instructions: Be aborted.\n" + ROLLOUT}),
        partial(post, daemon, "/api/agents/held/rollout/abort", by="Maria"),
        partial(edit, {"trial.yaml": "instructions: Be new.\n" + ROLLOUT}),
    ):
        time.sleep(1.1)  # Snapshots of the same second have no order in a log.
        step()
    assert daemon.status("pinned")["pinned"] and daemon.status("held")["held"]
    got = sides(daemon, "trial")
    assert set(got.values()) == {"Be stable.", "Be new."}
    wait_for(lambda: scored(daemon) == len(CROWD))
    time.sleep(0.5)  # The evidence is stored each quarter second.
    return got


def sides(daemon, agent):
    """The instructions that each of `CROWD` gets."""
    replies = {user: text(say(daemon, agent, "Hello.", None, user)) for user in CROWD}
    return {user: reply.partition("Instructions: ")[2].splitlines()[0] for user, reply in replies.items()}


def scored(daemon):
    errors = daemon.status("trial")["rollout"]["metrics"]["errors"]
    return errors["stable"]["count"] + errors["candidate"]["count"]


def asked(daemon, names):
    """The paths whose answers are recorded, for the agents of those names."""
    paths = [f"/api/agents/{name}{part}" for name in names for part in ("", "/log")]
    if "shop" in names:
        paths += ["/api/calls?decided=true", "/api/tokens", "/api/users", "/api/users/ann", "/api/users/bob"]
        paths += ["/api/agents/shop/stats", "/api/agents/shop/memories", "/api/agents/desk/memories"]
        for name in ("desk", "shop", "shop.helper", "shipping", "learner"):
            listing = f"/api/agents/{name}/conversations"
            paths += [listing, *(f"{listing}/{each['id']}" for each in daemon.get(listing))]
    return paths
