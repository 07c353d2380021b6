"""Who holds which user's token, the three ways in which one dies, and that a dead one opens nothing."""

from time import sleep, time
from typing import NamedTuple

from reference_model.customers import check_erased, user_id
from reference_model.web_chats import Call
from reference_model.web_clients import PROTOCOLS, Client, message
from reference_model.web_shop import AGENT, FORGED, account_of
from support.daemon import CHAT_TOKEN


class Token(NamedTuple):
    user: int
    text: str
    is_by_name: bool  # made by the named token, and not by the chat token


class Tokens:
    def __init__(self, deployment, chats, chance):
        self.deployment, self.chats, self.chance = deployment, chats, chance
        self.users, self.erased = [0, 1, 2], set()
        self.live, self.dead, self.expiring = [], [], {}
        self._make_the_named_token()
        self.steps = [self.sign_in_briefly, self.revoke_the_maker, self.erase, *[self.use_a_dead_token] * 2]

    def client(self, user):
        """Her backend, or her browser under a token of either maker."""
        if self.chance.random() < 0.25:
            return Client(self.deployment, user, self.chance.choice([CHAT_TOKEN, self.named]), is_backend=True)
        is_by_name = self.chance.random() < 0.5
        if not (held := [each for each in self.live if (each.user, each.is_by_name) == (user, is_by_name)]):
            self.live += (held := [self._make(user, is_by_name)])
        return Client(self.deployment, user, held[0].text, poses_as=self.chance.choice([None, self.other_than(user)]))

    def other_than(self, user):
        return self.chance.choice([each for each in self.users if each != user])

    def sign_in_briefly(self):
        token = self._make(self.chance.choice(self.users), self.chance.random() < 0.5, expires_in=1)
        self.expiring[token] = time() + 1

    def revoke_the_maker(self):
        """Its successor has the same name, and brings none of its tokens back."""
        self.deployment.node.http.delete("/api/tokens/backend").raise_for_status()
        self._make_the_named_token()
        self._end(lambda token: token.is_by_name)

    def erase(self):
        user = self.users.pop(self.chance.randrange(len(self.users)))
        self.deployment.node.http.delete(f"/api/users/{user_id(user)}").raise_for_status()
        self.users.append(next(self.chats.numbers))
        self.erased.add(user)
        self.chats.all = {key: chat for key, chat in self.chats.all.items() if chat.user != user}
        self._end(lambda token: token.user == user)
        check_erased(self.deployment, self.erased)

    def use_a_dead_token(self):
        for token in self.dead[-2:]:
            self._try_everything(token)

    def check(self):
        for token in [token for token, end in self.expiring.items() if end < time()]:
            del self.expiring[token]
            self._bury(token)

    def finish(self):
        sleep(max([0, *(end + 0.01 - time() for end in self.expiring.values())]))
        self.check()
        for token in self.dead:
            self._try_everything(token)
        check_erased(self.deployment, self.erased)

    def _end(self, dies):
        for token in filter(dies, self.live):
            self._bury(token)
        self.live = [token for token in self.live if not dies(token)]

    def _bury(self, token):
        answer = Client(self.deployment, token.user, token.text).conversations()
        assert answer.status_code == 401, f"a dead token opens something: {answer.text}"
        self.dead.append(token)

    def _try_everything(self, token):
        client = Client(self.deployment, token.user, token.text)
        hers = [(chat.name, call) for chat, call in self.chats.calls(["cancel_order"]) if chat.user == token.user]
        name, call = hers[0] if hers else ("a", Call("cancel_order", FORGED, FORGED, FORGED))
        statuses = [client.conversations(method, name).status_code for method in ("GET", "DELETE")]
        for path in ("/v1/user_tokens", "/v1/feedback", f"/v1/agents/{AGENT}/stop"):
            statuses.append(client.post(path, {"user": user_id(token.user), "conversation": name}).status_code)
        for protocol in (each(client, name) for each in PROTOCOLS):
            statuses += [protocol.decide(call, True).status, protocol.send([message("user", FORGED)]).status]
        assert set(statuses) == {401}, f"a dead token opens something: {statuses}"

    def _make(self, user, is_by_name, **more):
        headers = {"Authorization": f"Bearer {self.named if is_by_name else CHAT_TOKEN}"}
        body = {"user": user_id(user), "metadata": {"account": account_of(user)}, **more}
        made = self.deployment.node.http.post("/v1/user_tokens", json=body, headers=headers)
        return Token(user, made.raise_for_status().json()["token"], is_by_name)

    def _make_the_named_token(self):
        made = self.deployment.node.http.post("/api/tokens", json={"name": "backend", "role": "chat"})
        self.named = made.raise_for_status().json()["token"]
