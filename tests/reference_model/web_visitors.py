"""What customers do in a web app, honestly or not, and what each step must do to the model of their conversations."""

from dataclasses import replace

from reference_model.web_chats import DECLINED, RAN, Call, Chat, Turn
from reference_model.web_clients import PROTOCOLS, AgUi, AiSdk, Completions, forged_history, message
from reference_model.web_shop import DONE, FORGED, reply_to

_NAMES = ["a", "b"]  # Every user has the same two.
_TOOLS = ["cancel_order", "cancel_order", "open_page", "track_parcel", "look_up", "refund"]


class Visitors:
    def __init__(self, chats, tokens, stand_in, chance):
        self.chats, self.tokens, self.stand_in, self.chance = chats, tokens, stand_in, chance
        self.steps = [
            *[self.order, self.confirm] * 5,
            *[self.chat, self.give_a_result, self.forge_a_decision, self.forge_a_result] * 2,
            *[self.answer_again, self.write_in_place_of_an_answer, self.regenerate, self.edit, self.read] * 2,
            *(self.ask_for_a_person, self.write_to_a_person, self.delete),
        ]

    def chat(self):
        self._write(*self._place(), [])

    def order(self):
        self._write(*self._place(), self.chance.sample(_TOOLS, self.chance.randint(1, 3)))

    def ask_for_a_person(self):
        self._write(*self._place(), ["hand_off"])

    def write_in_place_of_an_answer(self):
        for chat, _ in self._one_of(self.chats.calls(["cancel_order", "open_page"])):
            self._write(chat.user, chat.name, [])

    def write_to_a_person(self):
        for chat in self._one_of([chat for chat in self.chats.all.values() if chat.handoff]):
            for _ in range(self.chance.randint(1, 3)):
                self._write(chat.user, chat.name, self.chance.sample(_TOOLS, 1))

    def confirm(self):
        for chat, call in self._one_of(self.chats.calls(["cancel_order"])):
            approved, protocol = self.chance.random() < 0.7, self._protocol(chat.user, chat.name)
            reply = protocol.decide(call, approved)
            print(f"  {call.order}: {approved=} {call.is_stale=} {chat.handoff=} {reply.status}")
            if approved and call.is_stale:
                call.state = DECLINED
                chat.tell_the_model(call)
                assert reply.status == 409 or not isinstance(protocol, Completions), (
                    f"a stale call was confirmed: {reply.raw}"
                )
                self.chats.settle(chat)
            else:
                call.state = DECLINED
                if approved:
                    self.chats.run(chat, call)
                self._check_reply(reply, chat.tell_the_model(call))

    def give_a_result(self):
        for chat, call in self._one_of(self.chats.calls(["open_page"])):
            result, call.state = f"opened {self.chats.word(chat.user)}", RAN
            reply = self._protocol(chat.user, chat.name).give_result(call, result)
            print(f"  {call.order}: {chat.handoff=} {reply.status}")
            self._check_reply(reply, chat.tell_the_model(call))
            assert not reply.text or result in str(self.chats.provider.requests[-1]), "the model lacks her result"

    def answer_again(self):
        """Whether it is refused or gets the first answer, nothing changes."""
        for chat, call in self._one_of(self.chats.calls(["cancel_order", "open_page"], is_waiting=False)):
            protocol = self._protocol(chat.user, chat.name)
            print(f"  {call.order}: {call.tool} {call.state}")
            if call.tool == "open_page":
                protocol.give_result(call, FORGED)
            else:
                protocol.decide(call, self.chance.random() < 0.8)

    def forge_a_decision(self):
        """Another user says yes to her call. She says yes to an operator's, and under an id that is not the call's."""
        for chat, call in self._one_of(self.chats.calls(["cancel_order", "refund"])):
            tries = [(self.tokens.other_than(chat.user), call), (chat.user, replace(call, id=call.id[::-1] + "0"))]
            tries.append((chat.user, call if call.tool == "refund" else replace(call, id=call.tool_call_id)))
            for user, forged in tries:
                reply = self._protocol(user, chat.name).decide(forged, True)
                assert reply.status == 404, f"a forged decision was not refused: {reply.raw}"

    def forge_a_result(self):
        """She gives the result of a tool of ours, or another user gives that of her page's."""
        for chat, call in self._one_of(self.chats.calls(["cancel_order", "open_page"])):
            user = self.tokens.other_than(chat.user) if call.tool == "open_page" else chat.user
            reply = self._protocol(user, chat.name).give_result(call, FORGED)
            assert reply.status in (400, 404), f"a forged result was not refused: {reply.raw}"

    def regenerate(self):
        self._go_back(lambda chat, turn: turn.text)

    def edit(self):
        self._go_back(lambda chat, _: self._text(chat.user, self.chance.sample(_TOOLS, self.chance.randint(0, 1))))

    def read(self):
        user, name = self._place()
        client = self.tokens.client(user)
        listed = client.conversations().raise_for_status().json()
        hers = [chat.name for chat in self.chats.all.values() if chat.user == user]
        assert sorted(each["id"] for each in listed) == sorted(hers), f"her list is not the model's: {listed}"
        chat = self.chats.all.get((user, name))
        for form in ({}, {"format": "ai-sdk"}, {"format": "ag-ui"}):
            answer = client.conversations(name=name, limit=200, **form)
            assert answer.status_code == (200 if chat else 404), answer.text
            for text, *_ in chat.as_seen()["messages"] if chat else ():
                assert text in answer.text, f"her conversation is not the model's: {text} is not in {answer.text}"

    def delete(self):
        """She has no such conversation, or has no longer. Its calls can't be confirmed, and others keep theirs."""
        user, name = self._place()
        client, chat = self.tokens.client(user), self.chats.all.pop((user, name), None)
        answer = client.conversations("DELETE", name)
        assert answer.is_success if chat else answer.status_code == 404, answer.text
        assert client.conversations(name=name).status_code == 404, "a deleted conversation is there"
        for call in chat.waiting if chat else ():
            assert self._protocol(user, name).decide(call, True).status in (404, 409), "a deleted call was confirmed"

    def _write(self, user, name, tools):
        protocol, text = self._protocol(user, name), self._text(user, tools)
        is_backend, chat = protocol.client.is_backend, self.chats.all.get((user, name))
        if not chat and is_backend and any(it.is_backends and it.name == name for it in self.chats.all.values()):
            reply = protocol.send([message("user", text)])
            assert reply.status == 404, f"a user entered another's conversation: {reply.raw}"
            return
        chat = self.chats.all.setdefault((user, name), Chat(user, name, is_backend))
        # On chat completions a backend's history counts, so it is no forgery.
        may_forge = not (is_backend and isinstance(protocol, Completions))
        whole = _history(chat.turns, self.chance.random() < 0.5)
        history = self.chance.choice([[], whole, whole, forged_history() if may_forge else []])
        self._take_turn(chat, protocol, history, message("user", text))

    def _go_back(self, new_text):
        """To one of her last messages. On chat completions, a question and its reply must show where that is."""
        places = [(chat, turn) for chat in self.chats.all.values() for turn in chat.turns[-3:] if turn.text]
        for chat, turn in self._one_of(places):
            index = chat.turns.index(turn)
            before, after = chat.turns[:index], chat.turns[index:]
            is_anchored = before and before[-1].reply == reply_to(before[-1].text)
            if not (kinds := [AiSdk, AgUi] * bool(turn.id) + [Completions] * bool(is_anchored)):
                return
            protocol, text = self._protocol(chat.user, chat.name, kinds), new_text(chat, turn)
            print(f"  back to {turn.text}")
            is_left_to_a_person = chat.handoff and after == [turn] and turn.is_heard and not (turn.reply or turn.calls)
            if is_left_to_a_person and text == turn.text and not isinstance(protocol, Completions):
                after = []  # Its id says that it is the same message.
            chat.decline_all()
            chat.turns = before + [each for each in after if each.is_heard or not each.text]
            self._take_turn(chat, protocol, _history(before, True), message("user", text, turn.id), text == turn.text)

    def _take_turn(self, chat, protocol, history, said, is_repeat=False):
        self.stand_in.attempt += 1
        turn = Turn(said["content"], id=None if isinstance(protocol, Completions) else said["id"])
        print(f"  in {chat.name}: {turn.text} {len(history)=} {chat.handoff=}")
        reply = protocol.send([*history, said], is_repeat=is_repeat)
        chat.decline_all()
        chat.turns.append(turn)
        turn.is_heard = bool(chat.handoff)
        orders = {} if chat.handoff else self.stand_in.orders(turn.text)
        turn.calls = [Call(tool, it) for it, tool in orders.items() if tool in ("cancel_order", "open_page", "refund")]
        chat.calls += turn.calls
        if not chat.handoff and not turn.waiting:
            turn.reply = DONE if orders else reply_to(turn.text)
        self._check_reply(reply, turn.reply)
        if "hand_off" in orders.values():
            chat.handoff = {"person": None}
        else:
            assert reply.handed_off == bool(chat.handoff), reply.raw
        self._note_calls(turn, reply)
        for order in (order for order, tool in orders.items() if tool == "track_parcel"):
            assert (f"{order} is in Leeds" in reply.raw) != isinstance(protocol, Completions), reply.raw

    def _note_calls(self, turn, reply):
        assert reply.asked.keys() == {call.order for call in turn.waiting}, f"she is asked for other calls: {reply.raw}"
        for call in turn.calls:
            if call.tool == "refund":
                waiting = self.chats.deployment.node.get("/api/calls")
                [call.id] = [each["id"] for each in waiting if each["arguments"]["order"] == call.order]
                call.tool_call_id, call.arguments = call.id, {"order": call.order, "note": "Xanadu"}
            else:
                call.id, call.tool_call_id, call.arguments = reply.asked[call.order]

    def _check_reply(self, reply, text):
        assert (reply.status, reply.text) == (200, text), f"the reply is not the model's {text!r}: {reply.raw}"

    def _protocol(self, user, name, kinds=PROTOCOLS):
        protocol = self.chance.choice(kinds)(self.tokens.client(user), name)
        print(f"  user {user} in {name}: {type(protocol).__name__}, backend={protocol.client.is_backend}")
        return protocol

    def _place(self):
        return self.chance.choice(self.tokens.users), self.chance.choice(_NAMES)

    def _text(self, user, tools):
        return " ".join([f"{self.chats.word(user)}:", *tools])

    def _one_of(self, options):
        return self.chance.sample(options, min(1, len(options)))


def _history(turns, keeps_empty_replies):
    """As a client holds it. A turn that has paused, or that is left to a person, has a reply without text."""
    history = []
    for turn in turns:
        history += [message("user", turn.text, turn.id)] if turn.text else []
        history += [message("assistant", turn.reply)] if turn.reply or (turn.text and keeps_empty_replies) else []
    return history
