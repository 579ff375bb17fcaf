"""Replaces what looks like a password, token or key in command lines and settings.

Redacting a text twice gives the same as once, and the time taken is linear in its length.
"""

import functools
import os
import re
import shlex
from collections.abc import Mapping, Sequence

REDACTED = "REDACTED"

# The words of a name, such as --api-key or DB_PASSWORD, decide whether its value is a secret.
_NAME_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORD = re.compile(
    r".*(passw(or)?ds?|passphrase|passcode|secrets?|credentials?|(api|auth|access|private)key)"
    r"|.+token|(ssh|store|db|key|user|admin|root|smtp|ftp|proxy)(pass|pwd?)|pass(in|out)"
    r"|creds|authorization|bearer|jwt|cookies?"
)
# These also name ordinary things, as in `sort --key 2` and `--pass 1`.
_AMBIGUOUS_WORDS = {"token", "key", "pass", "pwd", "pw", "auth", "pat", "sig", "signature"}
_SECRET_QUALIFIERS = {"api", "access", "auth", "private", "license", "ssh", "session", "refresh"}
_ORDINARY_QUALIFIERS = {
    "sort",
    "public",
    "primary",
    "foreign",
    "partition",
    "group",
    "join",
    "index",
    "cache",
    "input",
    "output",
    "label",
    "text",
    "max",
    "min",
    "num",
    "per",
    "first",
    "last",
    "eos",
    "bos",
    "pad",
    "unk",
    "mask",
    "sep",
    "start",
    "stop",
    "end",
}
# A name that ends in one of these describes a secret, and does not hold it.
_DESCRIPTIONS = {
    "file",
    "files",
    "path",
    "dir",
    "fd",
    "stdin",
    "env",
    "name",
    "type",
    "format",
    "mode",
    "length",
    "len",
    "size",
    "bits",
    "count",
    "limit",
    "budget",
    "ttl",
    "timeout",
    "method",
}
_SHORTEST_KEY = 16
_NEGATIONS = {"no", "ask", "without"}
_PLAIN_VALUE = re.compile(r"(?i)[-+]?\d{1,4}([.,]\d{1,4})?|true|false|yes|no|on|off|none|auto")
_PATH = re.compile(r"(\.{1,2}|~)/.*|/[\w.-]+(/[\w.-]+)*\.\w{1,5}|/(home|tmp|etc|scratch)\b.*")

# Short options say nothing by themselves: these are secret only after these programs.
_SHORT_OPTIONS = {
    "curl": ("-u", "-U", "-b"),
    "sshpass": ("-p",),
    "login": ("-p",),  # of docker, podman and their like
    "mongosh": ("-p",),
    "redis-cli": ("-a",),
    "ipmitool": ("-P",),
    "zip": ("-P",),
    "unzip": ("-P",),
}
_JOINED_OPTIONS = dict.fromkeys(("mysql", "mysqldump", "mysqladmin", "mariadb", "7z"), ("-p",))
_USER_OPTIONS = ("-u", "--user", "--proxy-user")  # secret as USER:PASSWORD
_SHELL = re.compile(r"(ba|da|z|k|t?c|fi)?sh")

_NAME = r"(?<![\w.-])(?P<name>[\w.-]++)"
_OPTION = re.compile(r"--?[A-Za-z][\w.-]*")
# A name and then its value follow these, as in `mpiexec -genv API_KEY value`.
_SETTER = re.compile(r"--?(g?env|g?mca)|-{0,2}set(env)?|config")
_ASSIGNMENT = re.compile(rf"{_NAME}(?P<sign>=|:(?![:/]) *)(?P<value>.+)", re.DOTALL)
# These two find a value within a longer text: JSON, a line of Python, a URL's query.
_BEFORE_QUOTED_VALUE = re.compile(rf"""{_NAME}["']?\]?\s*+[:=]\s*+\Z""")
_BEFORE_BARE_VALUE = re.compile(rf"""{_NAME}(?:=| = |["']?: )""")
_LONGEST_NAME = 100
_BARE_VALUE = re.compile(r"""[^\s&;"'\\]+""")
_URL_USER = re.compile(
    r"(?<![\w+.-])(?P<scheme>[\w+.-]++)://"
    r"(?P<value>[^\s/:@]*+:(?!\d+[/?#])(?:(?!://)\S)*|[^\s/?#]+)@"
)
# A login with no scheme: me:PASSWORD@host:path, and Oracle's jdbc:oracle:thin:me/PASSWORD@host.
_BARE_LOGIN = re.compile(
    r"(?<![\w.:/@-])([\w.-]++:)[^\s/:@]++(?=@(?!sha\d+:)[\w.-]++:)|(:thin:\w++/)[^\s@]++(?=@)"
)
_KNOWN_TOKEN = re.compile(
    r"(?<![\w-])(?:gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|hf_[A-Za-z0-9]{30,}"
    r"|glpat-[\w-]{20,}|xox[a-z]-[\w-]{20,}|sk-[\w-]{32,}|A[KS]IA[A-Z0-9]{16}\b"
    r"|eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*)"
    r"|(?<=hooks\.slack\.com/services/)[\w/]+|(?<=discord\.com/api/webhooks/)[\w/-]+"
    r"|(?<=Bearer )[\w.~+/=-]+"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]*(?:-----END [A-Z ]{0,20}PRIVATE KEY-----)?"
)

# An unclosed quote runs to the end of the script.
_SHELL_PART = re.compile(r"""'([^']*)'?|"((?:\\.|[^"\\])*)"?|\\([^\n])""", re.DOTALL)
_SUBSTITUTION = re.compile(r"\$\(([^()]*+)\)")
_SHELL_WORD = re.compile(
    rf"(?:{_SHELL_PART.pattern}|{_SUBSTITUTION.pattern}|[^\s;&|\\])+", re.DOTALL
)
# What is piped to an option such as --password-stdin.
_ECHOED = re.compile(
    r"(\b(?:echo|printf) ++)[^|;&\n]{1,500}?(?= *\|[^|;&\n]{1,500}?(password|token)-stdin)"
)
_SHELL_SYNTAX = re.compile(r"""[\s;&|"'\\]""")
_MOST_NESTED_SCRIPTS = 8


@functools.lru_cache(maxsize=4096)
def _secrecy(name: str) -> str:
    """One of "secret", "ambiguous" and "ordinary"."""
    words = [word.lower() for word in _NAME_WORD.findall(name)]
    if not words or words[-1] in _DESCRIPTIONS or words[0] in _NEGATIONS or name == "PWD":
        return "ordinary"
    found = "ordinary"
    for index, (before, word) in enumerate(zip(["", *words], words, strict=False), 1):
        if _SECRET_WORD.fullmatch(word):
            return "secret"
        if word in _AMBIGUOUS_WORDS and before in _SECRET_QUALIFIERS:
            return "secret"
        is_subject = word == "token" or (word in _AMBIGUOUS_WORDS and index == len(words))
        if is_subject and before not in _ORDINARY_QUALIFIERS:
            found = "ambiguous"
    return found


def _is_secret(name: str, value: str) -> bool:
    secrecy = _secrecy(name) if value else "ordinary"
    if name in ("key", "Key"):  # as a rule a placeholder, as in key=value
        return len(value) >= _SHORTEST_KEY
    if secrecy == "ambiguous":
        return not (_PLAIN_VALUE.fullmatch(value) or _PATH.fullmatch(value))
    return secrecy == "secret"


def _without_quoted_values(text: str) -> str:
    def safe(part: re.Match[str]) -> str:
        value, start = part[1] or part[2] or "", part.start()
        pair = _BEFORE_QUOTED_VALUE.search(text, max(start - _LONGEST_NAME, 0), start)
        is_secret = pair and _is_secret(pair["name"], value)
        return part[0][0] + REDACTED + part[0][1 + len(value) :] if is_secret else part[0]

    return _SHELL_PART.sub(safe, text)


def _without_bare_values(text: str) -> str:
    pieces: list[str] = []
    kept_from = position = 0
    while pair := _BEFORE_BARE_VALUE.search(text, position):
        position = pair.end()
        if _secrecy(pair["name"]) != "ordinary" and (value := _BARE_VALUE.match(text, position)):
            position = value.end()
            if _is_secret(pair["name"], value[0]):
                pieces += text[kept_from : value.start()], REDACTED
                kept_from = position
    return "".join([*pieces, text[kept_from:]])


def _without_url_user(url: re.Match[str]) -> str:
    """A user with no password is a token as a rule, except in ssh://git@host."""
    is_login_name = "ssh" in url["scheme"] and ":" not in url["value"]
    return url[0] if is_login_name else f"{url['scheme']}://{REDACTED}@"


def _unquoted(word: str) -> str:
    def plain(part: re.Match[str]) -> str:
        return part[1] or part[3] or re.sub(r'\\([\\"$`])', r"\1", part[2] or "")

    return _SHELL_PART.sub(plain, word)


def _script(text: str, depth: int) -> str:
    """Splits it into words as a shell would, and rewrites only those that hold a secret."""
    found = list(_SHELL_WORD.finditer(text))
    words = [_unquoted(each[0]) for each in found]
    if words == [text]:
        return text
    pieces: list[str] = []
    kept_from = 0
    for place, word, safe in zip(found, words, _words(words, depth + 1), strict=True):
        if safe != word:
            pieces += text[kept_from : place.start()], safe if place[0] == word else _quoted(safe)
            kept_from = place.end()
    return "".join([*pieces, text[kept_from:]])


def _quoted(word: str) -> str:
    return f'"{word}"' if "'" in word and not re.search(r'["\\]', word) else shlex.quote(word)


def _text(text: str, depth: int) -> str:
    if depth > _MOST_NESTED_SCRIPTS:
        return REDACTED
    text = _URL_USER.sub(_without_url_user, _KNOWN_TOKEN.sub(REDACTED, text))
    text = _BARE_LOGIN.sub(rf"\1\2{REDACTED}", text)
    if _SHELL_SYNTAX.search(text):
        text = _ECHOED.sub(rf"\1{REDACTED}", text) if "-stdin" in text else text
        text = _SUBSTITUTION.sub(lambda inner: f"$({_text(inner[1], depth + 1)})", text)
        text = _script(_without_quoted_values(text), depth)
    return _without_bare_values(text)


def _argument(word: str, depth: int) -> str:
    """In --password=two words and in an HTTP header, all the rest of the argument is the value."""
    if pair := _ASSIGNMENT.fullmatch(word):
        name, value = pair["name"], pair["value"]
        # Without a space, key:value and auth:login are more often not headers.
        is_pair = pair["sign"] != ":" or _secrecy(name) == "secret"
        is_login = name in _USER_OPTIONS and _is_login(value)
        if is_login or (is_pair and _is_secret(name, value)):
            return f"{name}{pair['sign']}{REDACTED}"
        if name.startswith("-") and depth < _MOST_NESTED_SCRIPTS:  # as in --header=Cookie: a=b
            return f"{name}{pair['sign']}{_argument(value, depth + 1)}"
    return _text(word, depth)


def _is_login(value: str) -> bool:
    """Whether it is USER:PASSWORD, and not a container's UID:GID."""
    return ":" in value and not re.fullmatch(r"\d+:\d+", value)


def _is_value_of_secret(setter: str, before: str, word: str) -> bool:
    """`setter` and `before` are the two words in front of `word`."""
    if word.startswith("--"):
        return False
    if (setter, before) == ("wandb", "login"):
        return True
    if before in _USER_OPTIONS:
        return _is_login(word)
    is_name = _OPTION.fullmatch(before) or (_SETTER.fullmatch(setter) and "=" not in before)
    return bool(is_name) and _is_secret(before, word)


def _words(words: Sequence[str], depth: int) -> list[str]:
    safe = []
    separate: tuple[str, ...] = ()
    joined: tuple[str, ...] = ()
    has_shell = False
    for setter, before, word in zip(["", "", *words], ["", *words], words, strict=False):
        last_option = f"-{before[-1]}" if re.fullmatch("-[A-Za-z]+", before) else ""  # as of -sSu
        if last_option in separate or _is_value_of_secret(setter, before, word):
            safe.append(REDACTED)
        elif word[:2] in separate + joined and word[2:]:
            safe.append(word[:2] + REDACTED)
        elif has_shell and re.fullmatch(r"-[a-z]*c", before):
            safe.append(_text(word, depth))
        else:
            safe.append(_argument(word, depth))
        program = os.path.basename(word)
        has_shell = has_shell or bool(_SHELL.fullmatch(program))
        if program in _SHORT_OPTIONS or program in _JOINED_OPTIONS:
            separate, joined = _SHORT_OPTIONS.get(program, ()), _JOINED_OPTIONS.get(program, ())
    return safe


@functools.lru_cache(maxsize=256)
def _command(words: tuple[str, ...]) -> list[str]:
    return _words(words, 0)


def command(words: Sequence[str]) -> list[str]:
    """A command's words, with each secret replaced."""
    return list(_command(tuple(words)))


@functools.lru_cache(maxsize=4096)
def text(line: str) -> str:
    """A command line in one string, or any other text that may hold a secret."""
    return line if line.isalnum() and len(line) < 20 else _text(line, 0)


def settings(values: Mapping[str, str]) -> dict[str, str]:
    """Environment variables or metadata, with each secret replaced."""
    return {
        name: REDACTED if _is_secret(name, value) else text(value) for name, value in values.items()
    }
