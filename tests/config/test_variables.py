"""`${VAR}`, and what counts as a secret."""

import json
from urllib.parse import quote

import pytest

from agentsd.config.variables import Environment, may_hold_credential
from config.loading import load, refusal

LITERAL = "sixteen-letters-"


def model(line):
    return f"model:\n  name: echo\n  {line}\n"


def test_variables_expand_once_and_a_default_stands_in_for_an_empty_one():
    environment = Environment({"A": "${B}", "B": "b", "EMPTY": ""})
    assert environment.expand("${A} ${B:-x} ${EMPTY:-x} ${C:-http://h:1/v1} $B") == "${B} b x http://h:1/v1 $B"
    assert environment.expand_within({"${B}": ["${B}", 1]}) == {"${B}": ["b", 1]}
    assert environment.unset("${A}${C}${D:-}${EMPTY}") == ["C"]


@pytest.mark.parametrize("written", ["${KEY", "${KEY:default}", "${ KEY }", "${A:-${B}}", "$KEY"])
def test_a_malformed_variable_is_refused(written):
    assert str(refusal(model(f"api_key: {written}"))).startswith("bot.yaml:3: model.api_key: a variable is written")


@pytest.mark.parametrize(
    "line",
    [
        "api_key: %s",
        "api_key: ${KEY:-%s}",
        "headers: {Authorization: Bearer %s}",
        "headers: {X-Api-Key: %s}",
        "base_url: https://me:%s@gateway.example/v1",
        "base_url: https://gateway.example/v1?api-key=%s",
        "options: {accessToken: %s}",
        "options: {extra_body: {keys: [{api_key: %s}]}}",
    ],
)
def test_a_literal_credential_of_sixteen_characters_is_refused(line):
    error = refusal(model(line % LITERAL))
    assert (error.line, "write ${VAR}" in error.message, LITERAL in error.message) == (3, True, False)
    assert load(model(line % LITERAL[:15]))


def test_long_values_that_are_no_credentials_pass():
    assert load(model(f"options: {{prompt_cache_key: {LITERAL}, user: {LITERAL}}}"))
    assert load(model("api_key: ${A_VARIABLE_WITH_A_VERY_LONG_NAME:-not-needed}"))


@pytest.mark.parametrize(
    "text",
    [
        f"model: {{name: echo, api_key:{LITERAL}}}\n",
        f"model: {{name: echo, api_key={LITERAL}}}\n",
        f"model:\n  name:openai:a\n  api_key:{LITERAL}\n",
        f"model:\n  name: echo\n  api_key: '{LITERAL}\n",
        f"model:\n\tapi_key:\n    {LITERAL}\n",
        f"model: {{headers: {{Authorization: Bearer {LITERAL}}}\n",
        f"model:\n  name: echo\n  api_kye: sk-{'a1' * 12}\n",
    ],
)
def test_a_credential_in_a_broken_file_is_noticed_and_not_quoted(text):
    assert may_hold_credential(text)
    assert LITERAL not in refusal(text).message


def test_a_broken_file_with_only_variables_is_fit_for_git():
    assert not may_hold_credential("model: {name: claude-sonnet-4-5-20250929, api_key: ${ANTHROPIC_API_KEY}\n")


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("PAGER_TOKEN", "t0ken-value\n", "t0ken-value"),
        ("PGPASSWORD", "pg-passw0rd", "pg-passw0rd"),
        ("AUTH", "Bearer t0ken-value", "t0ken-value"),
        ("DATABASE_URL", "postgres://me:pg-passw0rd@db/main", "pg-passw0rd"),
        ("AWS_SECRET_ACCESS_KEY", "/abc+DEF123456", "/abc+DEF123456"),
        ("ANYTHING", "named-by-a-field", "named-by-a-field"),
    ],
)
def test_a_file_that_holds_a_known_secret_is_refused(name, value, secret):
    error = refusal(model("api_key: ${ANYTHING}") + f"# was {secret}\n", variables={name: value})
    assert (error.line, f"secret ({name})" in error.message, secret in error.message) == (4, True, False)


def test_indentation_does_not_hide_a_secret():
    error = refusal("model: echo\ninstructions: |\n  line-1\n  line-2\n", variables={"SIGNING_KEY": "line-1\nline-2"})
    assert (error.line, "secret" in error.message) == (2, True)


def test_an_error_does_not_quote_the_start_of_a_long_secret():
    assert "s3cret" not in refusal(f"{'s3cret' * 20}: 1\n", variables={"A_TOKEN": "s3cret" * 20}).message


def test_paths_plain_words_and_short_values_are_not_taken_for_secrets():
    variables = {
        "SSH_KEY": "/home/me/id_rsa",
        "POSTGRES_PASSWORD": "postgres",
        "A_TOKEN": "12345",
        "CITY": "New-York-1",
    }
    assert load(f"instructions: {' '.join(variables.values())}\n", variables=variables)


def test_a_secret_is_scrubbed_also_where_it_is_quoted():
    secret = 'p"ss/wörd\\123'
    scrub = Environment({"DB_PASSWORD": secret}).scrub
    assert scrub(f"{secret} {json.dumps(secret)} {quote(secret, safe='')}") == '[secret] "[secret]" [secret]'


async def test_connection_settings_are_expanded_on_the_wire(agents, start, provider, monkeypatch):
    monkeypatch.setenv("GATEWAY", provider.url)
    agents.write(".env", "KEY=from-the-file\r\nGATEWAY=loses to the real variable\r\n".encode("utf-8-sig"))
    settings = {"base_url": "${GATEWAY}", "api_key": "${KEY}", "headers": {"X-Team": "${TEAM:-night}"}}
    agents.write("bot.yaml", provider.model(name="openai:${NAME:-small}", **settings))
    await (await start())["bot"].send("Hello")
    assert provider.requests[0]["model"] == "small"
    assert (provider.headers[0]["Authorization"], provider.headers[0]["X-Team"]) == ("Bearer from-the-file", "night")


async def test_an_unset_variable_is_named_with_its_line(agents, start):
    agents.write("bot.yaml", model("api_key: ${NOBODY_SET_THIS}"))
    error = (await start())["bot"].status()["error"]
    assert (error["line"], "NOBODY_SET_THIS is not set" in error["message"]) == (3, True)
