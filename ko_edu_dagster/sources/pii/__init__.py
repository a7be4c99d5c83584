"""Replace personal data with placeholders. Dates, amounts, code, timestamps and document numbers are preserved."""

from ko_edu_dagster.sources.pii.columns import mask_column, mask_personal_data, mask_string
from ko_edu_dagster.sources.pii.kinds import EMAIL, PHONE, PLACEHOLDERS, RESIDENT_NUMBER

__all__ = ["EMAIL", "PHONE", "PLACEHOLDERS", "RESIDENT_NUMBER", "mask_column", "mask_personal_data", "mask_string"]
