"""The one error type for a problem that the user can put right."""


class KoEduError(Exception):
    """Names the cause and the remedy. The command line shows it without a traceback."""
