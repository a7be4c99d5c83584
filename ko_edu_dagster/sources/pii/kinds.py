"""The kinds of personal data that are masked."""

from typing import NamedTuple

MASKING_VERSION = 2
"""Raise it, and the code version of `documents`, when more is masked. Uploads record it."""

EMAIL = "[이메일]"
PHONE = "[전화번호]"
RESIDENT_NUMBER = "[주민등록번호]"
ACCOUNT_NUMBER = "[계좌번호]"
CARD_NUMBER = "[카드번호]"
PASSPORT_NUMBER = "[여권번호]"
DRIVERS_LICENCE_NUMBER = "[운전면허번호]"
CUSTOMS_NUMBER = "[개인통관고유부호]"

PLACEHOLDERS = {
    EMAIL: "E-mail addresses",
    PHONE: "Phone numbers",
    RESIDENT_NUMBER: "Resident registration numbers",
    ACCOUNT_NUMBER: "Bank account numbers next to a bank's name or a word for an account",
    CARD_NUMBER: "Payment card numbers that are labelled or have a valid check digit",
    PASSPORT_NUMBER: "Passport numbers that are labelled or in the current Korean format",
    DRIVERS_LICENCE_NUMBER: "Driver's licence numbers",
    CUSTOMS_NUMBER: "Personal customs clearance numbers",
}
"""What each placeholder replaces, as the data set card states it."""


class Span(NamedTuple):
    start: int
    end: int
    placeholder: str
