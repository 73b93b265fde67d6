"""The words for a run that sites have refused. They blame no site for a fault that all may have."""

from collections.abc import Collection, Mapping

from rarefed_shared.notices import FailureCode, named


def words(
    code: FailureCode, reasons: Mapping[str, str], unheard: Collection[str], sites: int
) -> str:
    by_reason: dict[str, list[str]] = {}
    for site, reason in reasons.items():
        by_reason.setdefault(reason, []).append(site)
    lines = [f"{named(own)}: {reason}" for reason, own in by_reason.items()]
    if code == "data" and len(by_reason) == 1 and len(reasons) == sites > 1:
        lines.append("Every site has this fault, so look for it in the study first.")
    elif code == "data" and unheard:
        lines.append(
            f"Not tried yet at {named(sorted(unheard))}, so the fault may be in the study."
        )
    return "\n".join(lines)
