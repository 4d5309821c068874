"""Who may see a request for approval, and who may decide it."""

from collections.abc import Sequence

from sidecar.auth.approval_lists import Approval
from sidecar.auth.callers import Caller
from sidecar.protocol.refusal import Refusal


def may_decide(caller: Caller, approvers: Sequence[str]) -> bool:
    """Whether a caller may decide other users' requests under a rule with these approvers."""
    return _lacks_standing(caller) is None and any(group in approvers for group in caller.group_names)


def is_shown(caller: Caller, approval: Approval) -> bool:
    """Anonymous callers are one user to the gateway, but must not read each other's arguments."""
    is_own = approval.user_id == caller.id and not _is_anonymous(caller)
    return is_own or may_decide(caller, approval.approvers)


def objection(caller: Caller, approval: Approval) -> Refusal | None:
    """Why this caller may not decide this request now, if they may not."""
    if refusal := _lacks_standing(caller):
        return refusal
    # One person may call with a key and sign in with a token, which are two users of one name.
    if caller.id == approval.user_id or caller.name.casefold() == approval.user.casefold():
        return Refusal(403, "forbidden", "Nobody may decide their own call. Ask another approver.")
    if not may_decide(caller, approval.approvers):
        return Refusal(403, "forbidden", f"Only a member of {' or '.join(approval.approvers)} may decide.")
    if approval.state != "pending":
        return Refusal(409, "already_decided", f"This request has already been {approval.state}.")
    return None


def check_standing(caller: Caller) -> None:
    """Refuse a caller who may decide nothing, whatever their groups."""
    if refusal := _lacks_standing(caller):
        raise refusal


def _lacks_standing(caller: Caller) -> Refusal | None:
    if _is_anonymous(caller):
        return Refusal(
            403, "forbidden", "An anonymous caller may not decide. Send an approver's key or token."
        )
    if caller.is_issued:  # Or an admin could make a key in an approver's name.
        message = (
            "A key that the admin API made may not decide. Sign in, or use a key from the configuration."
        )
        return Refusal(403, "forbidden", message)
    return None


def _is_anonymous(caller: Caller) -> bool:
    return caller.scope.kind == "anonymous"
