"""Calling the Hugging Face Hub, with the shared backoff and errors that name the remedy."""

from collections.abc import Callable, Mapping
from json import JSONDecodeError
from typing import TypeVar

import httpx2
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, OfflineModeIsEnabled

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.http import make_connection_error, make_transient_error
from ko_edu_dagster.utils.retry import Backoff

T = TypeVar("T")

LOGIN_HINT = "run `hf auth login` or set HF_TOKEN"
# Few attempts, because these calls precede any work and the user is waiting.
BACKOFF = Backoff(max_attempts=5)


def make_read_error(name: str, status: int, headers: Mapping[str, str]) -> KoEduError:
    """Return the error for a response about `name` whose `status` is not retryable."""
    reasons = {
        "GatedRepo": f"it is gated. Accept its terms on its page on the Hub, then {LOGIN_HINT}.",
        "RevisionNotFound": "it has no such revision. Name a branch, tag or commit that exists.",
        "EntryNotFound": "the Hub has no such file.",
    }
    message = headers.get("X-Error-Message", "")
    if (code := headers.get("X-Error-Code")) in reasons:
        reason = reasons[code]
    elif status == 401 and ("Invalid credentials" in message or "expired" in message):
        reason = f"the Hub rejects your token as invalid or expired. To replace it, {LOGIN_HINT}."
    elif status in (401, 404):
        reason = (
            f"it does not exist, or is private. Check the name; for a private one, {LOGIN_HINT} with a valid token."
        )
    else:
        reason = f"the Hub answers HTTP {status}. {message}".strip()
    return KoEduError(f"Cannot read {name}: {reason}")


def call_hub(
    name: str,
    action: Callable[[], T],
    make_error: Callable[[str, int, Mapping[str, str]], KoEduError] = make_read_error,
) -> T:
    """Return the result of `action`, retrying transient failures.

    Args:
        name: The repository, for messages.
        action: An idempotent function that calls huggingface_hub.
        make_error: Takes `name`, a status that is not retryable and the response headers, and returns the error.
    """

    def attempt_call() -> T:
        try:
            return action()
        except HFValidationError:
            raise KoEduError(f"{name} is not a valid name for a Hub repository. Write it as OWNER/NAME.") from None
        except OfflineModeIsEnabled:
            raise KoEduError(f"Cannot reach {name} while HF_HUB_OFFLINE is set. Unset it.") from None
        except UnicodeEncodeError:
            raise KoEduError(f"The Hub token is malformed. To replace it, {LOGIN_HINT}.") from None
        except HfHubHTTPError as error:
            status, headers = error.response.status_code, error.response.headers
            raise make_transient_error(name, status, headers) or make_error(name, status, headers) from None
        except (httpx2.HTTPError, JSONDecodeError) as error:
            raise make_connection_error(name, error) from None

    return BACKOFF.call_with_retries(attempt_call, name)
