"""Find e-mail addresses, and distinguish them from code that uses `@`."""

import re
import string
from collections.abc import Iterator

from ko_edu_dagster.sources.pii.kinds import EMAIL, Span

# Machine translation and line wrapping insert spaces. Those are accepted only before the commonest suffixes.
_DOMAIN = re.compile(
    r"@(?:(?:[A-Za-z0-9-]{1,63}+\.){1,8}[A-Za-z]{2,24}"
    r"|[ ]?(?:[A-Za-z0-9-]{1,63}+[ ]?\.[ ]?){1,3}(?:com|net|org|kr)(?![A-Za-z]))"
)
_COMMON_SUFFIX = re.compile(r"[. ](?:com|net|org|edu|gov|kr)(?![a-z])", re.IGNORECASE)
_MAILBOX_CHARACTERS = string.ascii_letters + string.digits + "._%+-\\"
_VERSION_OR_OBJECT = re.compile(r"@ ?(?:v?\d+\.\d+[.-]|(?:self|this|cls|np|jnp|torch|tf)\.(?!com$|co\.kr$))")
_FILE_OR_ATTRIBUTE = re.compile(
    r"\.(?:png|jpe?g|gif|svg|webp|[mc]?js|css|json|service|local(?:domain)?|weights?|bias|data|shape|values|grad"
    r"|transpose|reshape|matrix|kernel|mT)$",
    re.IGNORECASE,
)
_LOGIN_PREFIX = re.compile(
    r"(?:\b(?:ssh|scp|sftp|rsync|mosh|ssh-copy-id)(?: +-\w+(?: +[\w./~-]+)?)*(?: +[\w~.]*[./][\w./~*-]*)? +"
    r"|\b(?!mailto)[a-z][a-z0-9+]*://(?:[\w.-]*:)?)$",
    re.ASCII,
)
_CONTEXT_CHARS = 80


def _is_code(mailbox: str, domain: str, before: str, after: str) -> bool:
    """Return whether `mailbox` and `domain` form a remote login, a version, a file name or a matrix product."""
    if mailbox == "git" or _VERSION_OR_OBJECT.match(domain) or _LOGIN_PREFIX.search(before):
        return True
    if after.startswith((":/", ":~")):
        return True
    if _COMMON_SUFFIX.search(domain):
        return False
    is_expression = re.match(r"[_\[]|\([-\w]*[,)]", after, re.ASCII) or (len(mailbox) <= 2 and before.endswith("= "))
    return bool(is_expression or _FILE_OR_ATTRIBUTE.search(domain))


def find_email_addresses(text: str) -> Iterator[Span]:
    """Yield the addresses in the normalised `text`.

    The search starts at each `@`, because a pattern that starts with the mailbox would be tried at every letter.
    """
    previous_end = 0
    for domain in _DOMAIN.finditer(text):
        before = text[previous_end : domain.start()]
        if _COMMON_SUFFIX.search(domain[0]):
            before = before.removesuffix(" ")
        mailbox = before[len(before.rstrip(_MAILBOX_CHARACTERS)) :].lstrip(".-\\")
        start, previous_end = previous_end + len(before) - len(mailbox), domain.end()
        context = text[max(start - _CONTEXT_CHARS, 0) : start], text[previous_end : previous_end + _CONTEXT_CHARS]
        if mailbox and not _is_code(mailbox, domain[0], *context):
            yield Span(start, previous_end, EMAIL)
