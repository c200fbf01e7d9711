"""Masks tokens, keys and passwords in settings and text, before anything is stored."""

import re
from enum import Enum, auto
from functools import lru_cache
from typing import Any

MASK = "***"

_PASSWORD = re.compile(
    r"\w*(password|passwd|passphrase|secret)s?|pwd|authorization|credentials?"
    r"|\w*(api|secret|access|private)keys?"
)
#: Words that make a token or a key a credential, as in `hub_token` and `wandb_key`.
_SERVICES = {"api", "access", "private", "auth", "license", "ssh", "bot"}
_SERVICES |= {"encryption", "signing", "subscription", "secret", "bearer", "refresh"}
_SERVICES |= {"wandb", "openai", "anthropic", "aws", "hf", "hub", "huggingface"}
_SERVICES |= {"github", "gitlab", "slack", "neptune", "comet", "mlflow"}
#: With these, a key is as often the name of a column, as in `session_key: session_id`.
_ACCOUNTS = {"account", "client", "app", "service", "session"}
#: Words that make a token a piece of text, as in `eos_token`.
_VOCABULARY = {"bos", "eos", "pad", "unk", "sep", "cls", "mask", "start", "end", "stop", "image"}
_VOCABULARY |= {"video", "audio", "special", "placeholder", "per", "eot", "blank", "class"}
#: Settings that a model reads as words. A label or a prompt can well say "password".
_WORDS_OF_A_MODEL = re.compile(r"(2|_to_)idx?(\.|$)|(^|\.)vocab(\.|$)|(template|prompt)s?$", re.I)

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_RANDOM = re.compile(r"(?=.*\d)[A-Za-z0-9+=]{24,}")
_OPAQUE = re.compile(r"(?=.*\d|.{16})[^\s<\[]\S{7,}")
_KNOWN_TOKEN = re.compile(
    r"\b(?:hf_[A-Za-z0-9]{20,}|sk-[\w-]{20,}|gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}"
    r"|glpat-[\w-]{20,}|wandb_v1_\w{20,}|A[KS]IA[A-Z0-9]{16}|xox[abprs]-[\w-]{10,}"
    r"|eyJ[\w-]{10,}\.[\w-]{10,}\.[\w-]{10,})"
    r"|(?<=hooks\.slack\.com/services/)[\w/]+|(?<=Bearer )[\w.~+/=-]{12,}"
)
_URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,200}:)[^\s/]{1,500}@")
#: Over HTTP, a token can stand where the user's name would, with a dummy password or none.
_URL_TOKEN = re.compile(r"(https?://)(?:[^\s/:@]{1,500}(?=@)|[^\s/:@]{20,500}(?=:[^\s/]*@))", re.I)
#: Every name of a secret has one of these, in any letter case. Most text has none.
_HINT = re.compile(r"pass|pwd|secret|token|key|credential|auth|cookie|sig(?!nal)")
#: `--api-key VALUE`, `token=VALUE`, `"token": "VALUE"` and `Authorization: Basic VALUE`.
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?:(?P<flag>--?[\w.-]{1,80})[ ]+(?!-)"""
    r"""|(?P<key>[\w.-]{1,80})["']?(?:[=:]|[ \t]{1,80}=(?!=))[ \t]*"""
    r"""(?:(?i:basic|bearer|token)[ ]+)?)"""
    r"""(?=(?P<value>"[^"\n]{0,4096}"|'[^'\n]{0,4096}'|[^\s,&;"'{}\[\]]{1,4096}))"""
)
#: A secret in a sentence, as in `wrong password hunter2`. It has quotes, a digit or a sign.
_IN_PROSE = re.compile(
    r"""(?i)\b((?:password|passphrase|secret|(?:api|access|secret) key|(?:access|auth|api) token)"""
    r"""(?: is| was)? )(?:"[^"\n]{1,200}"|'[^'\n]{1,200}'|(?=[a-z]*[\d!@#$%^&+])[^\s"']{4,200})"""
)


class _Secret(Enum):
    """Which values of a setting are secret."""

    ANY = auto()
    TEXT = auto()
    #: Text that is no ordinary word.
    OPAQUE = auto()
    #: Long runs of letters and digits.
    RANDOM = auto()


def masked(value: Any, key: str = "") -> Any:
    """Return a copy of nested data with its secrets replaced by `MASK`.

    A secret is known by its key or by its form. `key` is the dotted key of `value` itself.
    """
    if _secret_values(key) and _is_secret(key, value):
        return MASK
    if isinstance(value, str):
        if len(value) < 200 and _is_harmless(value):
            return value
        return without_known_tokens(value) if _WORDS_OF_A_MODEL.search(key) else _masked_text(value)
    if isinstance(value, dict):
        return _masked_mapping(value, key)
    if isinstance(value, (list, tuple)):
        return _masked_list(value, key)
    return value


def without_known_tokens(text: str) -> str:
    """Mask what is a credential by its form alone, such as `hf_...` or a login in a URL."""
    text = _KNOWN_TOKEN.sub(MASK, text)
    return without_url_passwords(_URL_TOKEN.sub(rf"\1{MASK}", text)) if "@" in text else text


def without_url_passwords(text: str) -> str:
    return _URL_PASSWORD.sub(rf"\1{MASK}@", text) if "@" in text else text


def without_credentials(remote: str) -> str:
    """Remove the login and the query from a Git remote. Either can hold a token."""
    remote = re.sub(r"^(https?://)[^/]*@", r"\1", remote.strip(), flags=re.IGNORECASE)
    return re.sub(r"^((?:[\w+]+://)?[^/:@]*):[^/]*@", r"\1@", remote).partition("?")[0]


def _masked_mapping(mapping: dict[Any, Any], key: str) -> dict[Any, Any]:
    """Mask the secrets in a dict, also in the form `{"name": ..., "value": ...}`."""
    parent = key.rpartition(".")[2]
    result = {name: masked(item, f"{parent}.{name}") for name, item in mapping.items()}
    # An environment variable, as Kubernetes and others list them: {name: ..., value: ...}.
    for label, content in (("name", "value"), ("key", "value"), ("Name", "Value")):
        if content in mapping and isinstance(mapping.get(label), str):
            result[content] = masked(result[content], mapping[label])
    return result


def _masked_list(values: list[Any] | tuple[Any, ...], key: str) -> list[Any]:
    """Mask the secrets in a list, also a value that follows `--token` or `API_KEY`."""
    items = [item if type(item) is float else masked(item, key) for item in values]
    for position, item in enumerate(items[:-1]):
        if type(item) is not str:
            continue
        is_key = item.startswith("-") or item.isupper() or item.lower() == "authorization"
        if is_key and _is_secret(item, items[position + 1]):
            items[position + 1] = MASK
    return items


def _is_secret(key: str, value: object) -> bool:
    """Return whether a setting is a secret, by its key and the form of its value."""
    secret = _secret_values(key)
    if secret is None or value is None or isinstance(value, bool) or value in ("", [], {}):
        return False
    if secret is _Secret.ANY:
        # A class that is called "password" has an index or a weight.
        return not (isinstance(value, int | float) and abs(value) < 100)
    if not isinstance(value, str):
        return False
    if secret is _Secret.TEXT:
        return not (value.startswith("<") and value.endswith(">"))
    return bool((_OPAQUE if secret is _Secret.OPAQUE else _RANDOM).fullmatch(value))


@lru_cache(maxsize=16384)
def _secret_values(key: str) -> _Secret | None:
    """Return which kinds of value count as secret under a dotted key, or None if none does."""
    if not _HINT.search(key.casefold()) or _WORDS_OF_A_MODEL.search(key):
        return None
    section, _, name = key.rpartition(".")
    if secret := _by_last_words(key):
        return secret
    # Each entry of a section such as `api_keys` or `tokens` is one of those.
    of_section = _by_last_words(section) if section.lower().endswith("s") else None
    if of_section is _Secret.RANDOM and name.lower() in _SERVICES:
        return _Secret.TEXT
    return of_section


def _by_last_words(key: str) -> _Secret | None:
    """Tell from a key's last words, such as `api_key`, which kinds of value count as secret."""
    words: list[str] = ["", "", *map(str.lower, _WORD.findall(key))]
    before, last = words[:-1], words[-1]
    if _PASSWORD.fullmatch(last) or (last == "pass" and before[-1] in ("db", "user", "smtp")):
        return _Secret.ANY
    if last in ("auth", "cookie"):
        return _Secret.OPAQUE
    if last in ("tokens", "keys"):
        return _Secret.TEXT if before[-1] in _SERVICES else _Secret.RANDOM
    if last.endswith("token"):
        kind = last.removesuffix("token") or before[-1]
        if kind in _VOCABULARY:
            return None
        is_bare = key.lower().rpartition(".")[2].lstrip("-_") == "token"
        return _Secret.TEXT if is_bare or kind in _SERVICES else _Secret.OPAQUE
    if last == "key":
        names_service = any(word in _SERVICES or _PASSWORD.fullmatch(word) for word in before)
        if names_service:
            return _Secret.TEXT
        return _Secret.RANDOM if _ACCOUNTS.isdisjoint(before) else _Secret.OPAQUE
    return _Secret.RANDOM if last in ("sig", "signature") else None


def masked_code(source: str) -> str:
    """Mask the secrets that a program spells out. In `token=token`, the value is only a name."""
    return _masked_text(source, only_quoted=True)


def _masked_text(text: str, *, only_quoted: bool = False) -> str:
    """Mask known kinds of token in a text, and values that it assigns to secret names.

    With `only_quoted`, an assigned value counts only if it is in quotes or follows a flag.
    """
    if len(text) < 7:
        return text
    text = without_known_tokens(text)
    if not _HINT.search(text.casefold()):
        return text
    if not only_quoted:
        text = _IN_PROSE.sub(rf"\1{MASK}", text)
    pieces, done = [], 0
    for match in _ASSIGNMENT.finditer(text):
        value = match["value"]
        if match.start("value") < done or value.lower() in ("none", "null", "true", "false"):
            continue
        quote = value[0] if value[0] in "\"'" else ""
        if only_quoted and not (quote or match["flag"]):
            continue
        key = match["flag"] or match["key"]
        is_number = value.replace(".", "", 1).isdecimal()
        if _is_secret(key, float(value) if is_number else value.strip("\"'")):
            pieces += [text[done : match.start("value")], f"{quote}{MASK}{quote}"]
            done = match.end("value")
    return "".join([*pieces, text[done:]])


@lru_cache(maxsize=4096)  # most settings have the same value in one run as in the next
def _is_harmless(text: str) -> bool:
    """Return whether a text holds nothing that looks like a secret."""
    return _masked_text(text) == text
