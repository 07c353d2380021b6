"""What the team behind a web app does: it decides calls, takes conversations over, edits the agent and restarts it."""

from reference_model import web_shop
from reference_model.customers import user_id
from reference_model.web_chats import DECLINED, Turn
from reference_model.web_shop import AGENT


class Staff:
    def __init__(self, deployment, chats, chance):
        self.deployment, self.chats, self.chance = deployment, chats, chance
        self.steps = [
            *[self.decide, self.reply, self.hand_back] * 3,
            *(self.take_over, self.approve_in_her_place, self.edit_the_tools, self.edit_the_instructions, self.restart),
        ]

    def decide(self):
        if waiting := self.chats.calls(["refund"]):
            (chat, call), verb = self.chance.choice(waiting), self.chance.choice(["approve", "approve", "reject"])
            answer = self.deployment.node.http.post(f"/api/calls/{call.id}/{verb}")
            print(f"  {verb} {call.order}: {call.is_stale=} {chat.handoff=} {answer.status_code}")
            assert answer.status_code == (409 if call.is_stale and verb == "approve" else 200), answer.text
            call.state = DECLINED
            if verb == "approve" and not call.is_stale:
                self.chats.run(chat, call)
            chat.tell_the_model(call)
            self.chats.settle(chat)

    def approve_in_her_place(self):
        listed = {each["id"] for each in self.deployment.node.get("/api/calls")}
        for _, call in self.chats.calls(["cancel_order"]):
            assert call.id not in listed, "her call is among the operators'"
            if not call.is_stale:
                answer = self.deployment.node.http.post(f"/api/calls/{call.id}/approve")
                assert answer.status_code == 409, f"an operator has approved her call: {answer.text}"

    def take_over(self):
        if self.chats.all:
            chat = self.chance.choice(list(self.chats.all.values()))
            self._post("take_over", chat)
            chat.handoff = {"person": "Sam"}

    def reply(self):
        if chat := self._handed_off():
            text = f"I promise {self.chats.word(chat.user)}"
            self._post("reply", chat, text=text)
            chat.add_from_a_person(Turn(reply=text, person="Sam"))
            chat.handoff = {"person": "Sam"}

    def hand_back(self):
        if chat := self._handed_off():
            self._post("hand_back", chat)
            chat.add_from_a_person(Turn())
            chat.handoff = None

    def edit_the_tools(self):
        self.deployment.edit(web_shop.TOOLS_FILE, web_shop.tools_source(next(self.chats.numbers)))
        for _, call in self.chats.calls(["cancel_order", "refund"]):
            call.is_stale = True

    def edit_the_instructions(self):
        self.deployment.edit(f"{AGENT}.yaml", web_shop.agent_file(self.chats.provider, next(self.chats.numbers)))

    def restart(self):
        self.deployment.restart()

    def _handed_off(self):
        chats = [chat for chat in self.chats.all.values() if chat.handoff]
        listed = sorted(each["user"] for each in self.deployment.node.get("/api/handoffs"))
        assert listed == sorted(user_id(chat.user) for chat in chats), f"the hand-offs are not the model's: {listed}"
        return chats and self.chance.choice(chats)

    def _post(self, action, chat, **body):
        print(f"  user {chat.user} in {chat.name}")
        listed = self.deployment.node.get(f"/api/agents/{AGENT}/conversations")
        hers = [each["id"] for each in listed if each["user"] == user_id(chat.user)]
        [stored_id] = [each for each in hers if each.endswith(f":{chat.name}")]
        body |= {"conversation": stored_id, "by": "Sam"}
        self.deployment.node.http.post(f"/api/agents/{AGENT}/{action}", json=body).raise_for_status()
