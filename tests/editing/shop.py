"""An agent with every kind of words, and the people who edit them."""

SHOP = {
    "bot.yaml": """\
instructions:
  - file: prompts/policy.md
knowledge: help
skills: skills
evals:
  returns: {cases: evals/returns.csv}
""",
    "prompts/policy.md": "Returns take 30 days.\n",
    "help/returns.md": "# Returns\n\nYou have 30 days.\n",
    "help/shipping.md": "# Shipping\n\nIt is free.\n",
    "skills/refund/SKILL.md": "---\nname: refund\ndescription: Refund an order.\n---\n\nAsk for its number.\n",
    "skills/refund/run.py": "print('refund')\n",
    "evals/returns.csv": "input,expected\n" + "".join(f"How long for item {number}?,14\n" for number in range(6)),
}
POLICY = {"prompts/policy.md": "Returns take 14 days.\n"}
PAGE = {"help/returns.md": "# Returns\n\nYou have 14 days.\n"}


class Team:
    def __init__(self, server):
        self.server, self.http, self.runtime, self.tokens = server, server.http, server.runtime, {}

    async def with_people(self):
        for name, role in {"eva": "editor", "eli": "editor", "abe": "approver", "vic": "viewer"}.items():
            await self.hire(name, role)
        return self

    async def hire(self, name, role, agents=None):
        made = await self.http.post("/api/tokens", json={"name": name, "role": role, "agents": agents})
        self.tokens[name] = made.json()["token"]

    async def ask(self, who, path, body=None, status=200):
        headers = {"Authorization": f"Bearer {self.tokens[who]}"} if who else {}
        answer = await self.http.request("GET" if body is None else "POST", f"/api/{path}", json=body, headers=headers)
        assert answer.status_code == status, answer.text
        return answer.json() if status == 200 else answer.json()["error"]["message"]

    async def propose(self, files=None, who="eva", status=200, **draft):
        """The proposal's id, or why there is none."""
        answer = await self.ask(who, "agents/bot/proposals", {"files": files, "reason": "It is 14.", **draft}, status)
        return answer["proposal"] if status == 200 else answer

    async def approve(self, proposal, who="abe", status=200):
        return await self.ask(who, f"proposals/{proposal}/approve", {}, status)

    async def states(self):
        return {each["id"]: each["state"] for each in await self.ask("vic", "proposals?decided=true")}

    async def reply(self, text="How long?", conversation=None, who=None, revision=None, **body):
        token = {"token": self.tokens[who]} if who else {}
        headers = {"X-Agentsd-Revision": revision} if revision else {}
        return await self.server.chat(text, conversation, headers=headers, **token, **body)

    async def says(self, *arguments, **options):
        answer = await self.reply(*arguments, **options)
        assert answer.status_code == 200, answer.text
        return answer.json()["choices"][0]["message"]["content"]
