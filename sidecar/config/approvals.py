"""The schema of how calls wait for approval."""

from pydantic import Field

from sidecar.config.section import Section
from sidecar.config.values import Duration, HttpUrl, PositiveDuration


class ApprovalsConfig(Section):
    wait: Duration = 45.0
    """How long a call is held before its agent is told that the approval is pending."""
    expires_in: PositiveDuration = 3600.0
    """How long a request can be decided and used."""
    notify_url: HttpUrl | None = Field(default=None, repr=False)
    """Where a link to each new request is posted."""
