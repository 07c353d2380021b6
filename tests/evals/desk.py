"""An agent with cases, and a model whose right and wrong answers a test decides.

Case N asks `question N?`, and expects `answer-N`. The model knows the cases that its instructions give as ranges, as in
`knows 0-19`, and all of them with `knows everything`. Asked to improve a text, it gives the next of `edits`.
"""

import re

from agentsd.config.cases.case_file import Case
from support.provider import Answer, by_default, system_prompt

POLICY, LESSONS, CASES, OVERLAY = "prompts/policy.md", "prompts/lessons.md", "evals/quiz.csv", "overlays/bot.yaml"
OPEN = "execution_mode: open\nopen_mode: {allow_identity_change: true}\n"
APPROVED = "execution_mode: open\nopen_mode: {allow_identity_change: true, require_approval: true}\n"
PARTS = f"instructions:\n  - file: {POLICY}\n  - {{file: {LESSONS}, editable: true}}\n"
EVALS = f"evals:\n  quiz: {{cases: {CASES}}}\n"


def table(numbers):
    return "input,expected,parity\n" + "".join(f"question {n}?,answer-{n},{n % 2}\n" for n in numbers)


def is_held_out(number, share=0.3):
    return Case(say=f"question {number}?", expect={"equals": "any"}).is_held_out(share)


def knowing(numbers):
    return "knows " + " ".join(f"{n}-{n}" for n in numbers)


def number_of(body):
    found = re.fullmatch(r"question (\d+)\?", body["messages"][-1]["content"])
    return found and int(found[1])


class Desk:
    def __init__(self, provider):
        self.provider, self.edits = provider, []
        provider.respond = self.respond

    def files(self, lessons="knows 0-19", more="", cases=30, **model):
        base = self.provider.model(max_retries=0, **model) + PARTS + EVALS + more
        return {
            "bot.yaml": base,
            POLICY: "Never promise a refund.\n",
            LESSONS: f"{lessons}\n",
            CASES: table(range(cases)),
        }

    def write(self, agents, *arguments, **options):
        for path, text in self.files(*arguments, **options).items():
            agents.write(path, text)

    def respond(self, body):
        prompt, number = system_prompt(body), number_of(body)
        if prompt.startswith("You improve"):
            return Answer(f"Sure!\n```\n{self.edits.pop(0)}\n```" if self.edits else "I have no idea.")
        if number is None:
            return by_default(body)
        ranges = re.findall(r"(?<![\w-])(\d+)-(\d+)", prompt)
        knows = "knows everything" in prompt or any(int(low) <= number <= int(high) for low, high in ranges)
        return Answer(f" Answer-{number}\n" if knows else "no idea")

    def asked(self):
        """The numbers of the cases that were run, since this was last called."""
        numbers = [number_of(body) for body in self.provider.requests]
        self.provider.requests.clear()
        return [each for each in numbers if each is not None]
